#include "families/arithmetic/fusion.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/checks.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/broadcast.h"
#include "families/arithmetic/derivatives.h"
#include "mlx/ops.h"

namespace ax {
namespace {

template <class T, class Place>
std::vector<T> at_places(const std::vector<T>& all, const std::vector<Place>& places) {
  std::vector<T> some;
  some.reserve(places.size());
  for (const Place place : places) some.push_back(all[place]);
  return some;
}

}  // namespace

using Value = Formula::Value;

bool Fusion::has_fixed_shapes() const {
  // One array that is no constant tells for all.
  const auto traced = std::ranges::find_if_not(arrays_, internals::is_constant);
  return traced == arrays_.end() || has_fixed_shape(*traced, s_);
}

Value Fusion::add(const mx::array& a) {
  arrays_.push_back(a);
  return formula_.input();
}

const mx::array* Fusion::array_of(Value value) const {
  const Formula::Node& node = formula_.nodes[value];
  return node.kind == Formula::Kind::input ? &arrays_[node.payload] : nullptr;
}

Arrays Fusion::pick(const std::vector<int>& sources) const { return at_places(arrays_, sources); }

Value Fusion::with_shape(Value value, const mx::Shape& shape) {
  const Arrays inputs = pick(inputs_of(formula_, value));
  if (!inputs.empty() && check_broadcast("fuse", inputs) == shape) return value;
  return formula_.like(value, add(mx::broadcast_to(mx::array(false), shape, s_)));
}

mx::array Fusion::shape_of(Value value) const {
  mx::array view(false);
  for (const mx::array& input : pick(inputs_of(formula_, value)))
    view = broadcast_like(view, input, s_);
  return view;
}

Fusion::Call Fusion::call_for(const std::vector<Value>& values,
                              std::vector<mx::Dtype> dtypes) const {
  Excerpt excerpt(formula_, values);
  return {std::make_shared<Fused>(s_, std::move(excerpt.formula), std::move(dtypes), domain_),
          std::move(excerpt.sources)};
}

// Where shapes may change, only values of the same inputs are sure to keep the same shape.
std::vector<Fusion::Places> Fusion::groups_of(const std::vector<Value>& values,
                                              const std::vector<mx::Dtype>& dtypes,
                                              const Places& places) const {
  if (places.size() == 1) return {places};
  const bool fixed = has_fixed_shapes();
  std::vector<Places> groups;
  std::map<std::vector<int>, size_t> open;
  for (const size_t place : places) {
    std::vector<int> key = inputs_of(formula_, values[place]);
    if (fixed) {
      const mx::Shape shape = check_broadcast("fuse", pick(key));
      key.assign(shape.begin(), shape.end());
    }
    key.push_back(is_inexact(dtypes[place]) ? 1 : 0);
    const auto [entry, is_new] = open.try_emplace(key, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(place);
    if (groups[entry->second].size() == kMaxOutputs) open.erase(entry);
  }
  return groups;
}

// A complex kernel runs a single step, and has no `add` or `multiply`.
Operand Fusion::step_by_step(Value value) const {
  const Formula::Node& node = formula_.nodes[value];
  if (const mx::array* input = array_of(value)) return *input;
  if (node.kind == Formula::Kind::number) return node.number();
  Operands x;
  for (int i = 0; i < node.arity; ++i) x.push_back(step_by_step(node.operands[i]));
  const mx::array first = x[0].array() != nullptr ? *x[0].array() : mx::array(x[0].number());
  if (node.kind == Formula::Kind::like) return broadcast_like(first, *x[1].array(), s_);
  const Type domain = std::ranges::any_of(x, &Operand::is_complex) ? Type::c64 : Type::f32;
  const Arithmetic m(dtype_of(domain), s_);
  switch (node.function) {
    case Map::add: return m.add(x[0], x[1]);
    case Map::subtract: return m.subtract(x[0], x[1]);
    case Map::multiply: return m.multiply(first, x[1]);
    case Map::round_to_float32: return mx::real(first, s_);
    case Map::abs: return apply_map(Map::abs, x, domain, mx::float32, s_);
    case Map::conj:
      if (domain != Type::c64) return x[0];
      [[fallthrough]];
    default: return apply_map(node.function, x, domain, dtype_of(domain), s_);
  }
}

Arrays Fusion::compute(const std::vector<Value>& values,
                       const std::vector<mx::Dtype>& dtypes) const {
  std::vector<std::optional<mx::array>> found(values.size());
  Places missing;
  for (size_t i = 0; i < values.size(); ++i) {
    const mx::array* input = array_of(values[i]);
    if (input != nullptr && input->dtype() == dtypes[i]) {
      found[i] = *input;
    } else if (domain_ == Type::c64) {
      const mx::array z = *step_by_step(values[i]).array();
      found[i] = mx::astype(dtypes[i] == mx::complex64 ? z : mx::real(z, s_), dtypes[i], s_);
    } else {
      missing.push_back(i);
    }
  }
  for (const Places& group : groups_of(values, dtypes, missing)) {
    const auto [primitive, sources] = call_for(at_places(values, group), at_places(dtypes, group));
    Arrays outputs = primitive->apply(pick(sources));
    for (size_t k = 0; k < group.size(); ++k) found[group[k]] = std::move(outputs[k]);
  }
  Arrays results;
  for (std::optional<mx::array>& each : found) results.push_back(std::move(each).value());
  return results;
}

std::optional<Fusion::Call> Fusion::one_call(const std::vector<Value>& values,
                                             const std::vector<mx::Dtype>& dtypes) const {
  Places all(values.size());
  std::iota(all.begin(), all.end(), 0);
  if (groups_of(values, dtypes, all).size() != 1) return {};
  return call_for(values, dtypes);
}

Arrays Fusion::reduce(Value terms, bool truths, const ReduceSpec& how) const {
  const mx::array* input = array_of(terms);
  if (input != nullptr && (truths || is_inexact(*input))) return how({*input}, s_);
  const auto [primitive, sources] = call_for({terms}, {truths ? mx::bool_ : dtype_of(domain_)});
  if (!FusedReduce::takes(*primitive)) return how(primitive->apply(pick(sources)), s_);
  return std::make_shared<FusedReduce>(primitive, truths, how)->apply(pick(sources));
}

// The gradient of `x` from terms of this shape, which it was broadcast to.
mx::array Fusion::sum_like(Value terms, const mx::array& x, const mx::Shape& shape) const {
  // The cotangent, or its product with an input or a number, has a kernel that takes any shape.
  if (const mx::array* cotangent = array_of(terms)) return ax::sum_like(*cotangent, x, s_);
  const Formula::Node& node = formula_.nodes[terms];
  const mx::array* cotangent = array_of(node.operands[0]);
  if (node.function == Map::multiply && cotangent && formula_.nodes[node.operands[1]].arity == 0)
    return pull_back_product(x, step_by_step(node.operands[1]), *cotangent, s_);
  if (!has_fixed_shapes() || domain_ == Type::c64)
    return ax::sum_like(compute({terms}, {dtype_of(domain_)})[0], x, s_);
  const ReduceSpec how{Reduction::sum, summed_axes(shape, x), true, x.dtype()};
  return drop_axes(reduce(terms, false, how)[0], last_axes(shape.size() - x.ndim(), x.ndim()), s_);
}

Arrays Fusion::vjp(const Cotangents& cotangents, const std::vector<int>& argnums,
                   const mx::Shape& shape) {
  const int primals = formula_.inputs;
  Derivatives of_results;
  for (const auto& g : cotangents) of_results.push_back(g ? std::optional(add(*g)) : std::nullopt);
  const Derivatives terms = add_cotangents(formula_, primals, of_results, domain_);

  // Those that need no sum share a pass.
  const bool may_grow = primals > 1 && !has_fixed_shapes();
  const auto is_whole = [&](int i) { return terms[i] && arrays_[i].shape() == shape && !may_grow; };
  std::vector<Value> values;
  std::vector<mx::Dtype> dtypes;
  for (const int i : argnums) {
    if (!is_whole(i)) continue;
    values.push_back(terms[i].value());
    dtypes.push_back(arrays_[i].dtype());
  }
  const Arrays whole = compute(values, dtypes);
  Arrays results;
  size_t next = 0;
  for (const int i : argnums) {
    results.push_back(is_whole(i) ? whole[next++]
                      : terms[i]  ? sum_like(terms[i].value(), arrays_[i], shape)
                                  : zeros_view(arrays_[i], s_));
  }
  return results;
}

Arrays Fusion::jvp(const Arrays& tangents, const std::vector<int>& argnums,
                   const std::vector<mx::Dtype>& dtypes) {
  std::vector<Value> primals;
  for (Value node = 0; node < std::ssize(formula_.nodes); ++node) {
    if (array_of(node) != nullptr) primals.push_back(node);
  }
  Derivatives of_inputs(primals.size());
  for (size_t k = 0; k < argnums.size(); ++k) of_inputs[argnums[k]] = add(tangents[k]);
  std::vector<Value> values;
  for (const auto& tangent : add_tangents(formula_, of_inputs, domain_)) {
    Value value = tangent ? *tangent : formula_.number(0);
    for (const Value primal : primals) value = formula_.like(value, primal);
    values.push_back(value);
  }
  return compute(values, dtypes);
}

}  // namespace ax
