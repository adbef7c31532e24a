#include "families/fuse/lowering.h"

#include <algorithm>
#include <unordered_map>

#include "families/arithmetic/elementwise.h"
#include "graph/nodes.h"

namespace ax {
namespace {

using Value = Formula::Value;
using Values = std::vector<Value>;

std::optional<Map> map_named(std::string_view name) {
  static const auto maps = [] {
    std::unordered_map<std::string_view, Map> table;
    for (uint32_t i = 0; i < static_cast<uint32_t>(Map::count); ++i)
      table[name_of(Map{i})] = Map{i};
    return table;
  }();
  const auto found = maps.find(name);
  return found == maps.end() ? std::nullopt : std::optional(found->second);
}

// Squares and cubes are common, and the general power is most of any kernel that has it.
Value add_power(Formula& f, Value x, Value exponent) {
  const std::optional<double> p = f.number_of(exponent);
  if (!p) return f.step(Map::array_power, {x, exponent});
  const Value result = *p == 2   ? f.step(Map::square, {x})
                       : *p == 3 ? f.step(Map::multiply, {f.step(Map::square, {x}), x})
                                 : f.step(Map::power, {x, f.source_of(exponent)});
  return exponent == f.source_of(exponent) ? result : f.like(result, exponent);
}

// On values that are 0 or 1.
std::optional<Value> add_logic(Formula& f, std::string_view name, const Values& x) {
  if (name == "and" || name == "multiply") return f.step(Map::multiply, x);
  if (name == "or" || name == "add") return f.step(Map::maximum, x);
  if (name == "xor") return f.step(Map::not_equal, x);
  if (name == "greater") return f.step(Map::less, {x[1], x[0]});
  if (name == "greater_equal") return f.step(Map::less_equal, {x[1], x[0]});
  const std::optional<Map> map = map_named(name);
  const bool gives_truths = map == Map::equal || map == Map::not_equal || map == Map::less ||
                            map == Map::less_equal || map == Map::logical_not || map == Map::select;
  return gives_truths ? std::optional(f.step(map.value(), x)) : std::nullopt;
}

Map rounding_to(mx::Dtype dtype) {
  return dtype == mx::float16    ? Map::round_to_float16
         : dtype == mx::bfloat16 ? Map::round_to_bfloat16
                                 : Map::round_to_float32;
}

// A half type is compared in that type, as MLX compares it. Otherwise an array that was filled with
// a number would not equal that number.
Values as_compared(Formula& f, const mx::array& node, Values x) {
  for (size_t i = 0; i < x.size(); ++i) {
    const mx::Dtype dtype = node.inputs()[i].dtype();
    if (is_half(type_of(dtype))) x[i] = f.step(rounding_to(dtype), {x[i]});
  }
  return x;
}

std::optional<Value> add_named(Formula& f, const mx::array& node, const Values& x) {
  const std::string_view name = graph::function_of(node);
  if (name == "stop_gradient") return f.frozen(x[0]);
  const bool is_bool = node.dtype() == mx::bool_;
  if (name == "identity") {
    if (!is_bool || node.inputs()[0].dtype() == mx::bool_) return x[0];
    return f.step(Map::logical_not, {f.step(Map::logical_not, x)});
  }
  if (is_bool) return add_logic(f, name, as_compared(f, node, x));
  if (name == "power") return add_power(f, x[0], x[1]);
  if (name == "floor_divide") return f.step(Map::floor, {f.step(Map::divide, x)});
  const std::optional<Map> map = map_named(name);
  return map ? std::optional(f.step(*map, x)) : std::nullopt;
}

}  // namespace

bool is_computable(mx::Dtype dtype) {
  return dtype == mx::bool_ || (is_inexact(dtype) && dtype != mx::complex64);
}

std::optional<Value> add_map(Formula& f, Map map, const Values& x) {
#define AX_MAP_CASE(name, ...) case Map::name:
  switch (map) {
    AX_REDUCE_MAPS(AX_MAP_CASE)
    return {};
    case Map::identity:
    case Map::conj: return x[0];
    case Map::conj_product: return f.step(Map::multiply, x);
    case Map::moderate_power:
    case Map::power: return add_power(f, x[0], x[1]);
    default: return f.step(map, x);
  }
}

Value round_if_cast(Formula& f, const mx::array& node, Value value) {
  const mx::Dtype dtype = node.dtype();
  bool narrows = false;
  for (const mx::array& input : node.inputs()) {
    if (input.dtype() == dtype) return value;
    narrows =
        narrows || (is_inexact(input) && (is_half(type_of(dtype)) || input.dtype() == mx::float64));
  }
  if (!narrows || !is_inexact(dtype)) return value;
  return f.step(rounding_to(dtype), {value});
}

std::optional<Value> add_steps(Formula& f, const mx::array& node, const Values& inputs) {
  const auto* ours = dynamic_cast<const Elementwise*>(&node.primitive());
  const std::optional<Value> value =
      ours ? add_map(f, ours->map(), ours->operands_in(f, inputs)) : add_named(f, node, inputs);
  return value ? std::optional(round_if_cast(f, node, *value)) : std::nullopt;
}

}  // namespace ax
