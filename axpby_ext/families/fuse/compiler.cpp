#include "families/fuse/compiler.h"

#include <algorithm>

#include "core/checks.h"
#include "families/arithmetic/broadcast.h"
#include "families/arithmetic/fused.h"
#include "families/arithmetic/reductions.h"
#include "families/fuse/lowering.h"
#include "graph/nodes.h"
#include "mlx/ops.h"

namespace ax {
namespace {

using graph::Kind;
using graph::kind_of;
using Value = Formula::Value;
using Values = std::vector<Value>;

Type domain_of(const Traced& traced) {
  const auto is_double = [](const mx::array& a) { return a.dtype() == mx::float64; };
  const auto meets_double = [&](const mx::array& node) {
    return is_double(node) || std::ranges::any_of(node.inputs(), is_double);
  };
  const bool any = std::ranges::any_of(traced.results, is_double) ||
                   std::ranges::any_of(traced.nodes, meets_double);
  return any ? Type::f64 : Type::f32;
}

bool has_computable_inputs(const mx::array& node) {
  return std::ranges::all_of(node.inputs(), [](const auto& a) { return is_computable(a.dtype()); });
}

// Whether it adds or drops axes of length 1, and does no more.
bool changes_unit_axes(const mx::array& node) {
  const auto lengths = [](const mx::array& a) {
    std::vector<int> longer(a.shape().begin(), a.shape().end());
    std::erase(longer, 1);
    return longer;
  };
  return (kind_of(node) == Kind::reshape || is_rearranged(node)) &&
         lengths(node) == lengths(node.inputs()[0]);
}

std::optional<ReduceSpec> spec_of_theirs(const mx::array& node) {
  const std::optional<graph::OverAxes> found = graph::over_axes(node);
  if (!found) return {};
  auto reduction = Reduction::sum;
  while (found->function != name_of(reduction))
    reduction = static_cast<Reduction>(static_cast<int>(reduction) + 1);
  return ReduceSpec{reduction, found->axes, true, node.dtype()};
}

// stochastic_round mixes its key so.
bool is_key_word(const mx::array& reduction) {
  return reduction.dtype() == mx::uint32 && reduction.inputs()[0].size() == 2;
}

mx::Dtype widened(mx::Dtype dtype) { return is_half(type_of(dtype)) ? mx::float32 : dtype; }

}  // namespace

Compiler::Compiler(const char* op, const char* function, Traced traced, const Arrays& arguments,
                   mx::Stream stream)
    : op_(op),
      function_(function),
      traced_(std::move(traced)),
      s_(stream),
      fusion_({}, {}, domain_of(traced_), stream) {
  check_dtype(op, function, dtype_of(fusion_.domain()), stream);
  by_id_.reserve(2 * traced_.nodes.size());
  for (size_t i = 0; i < arguments.size(); ++i)
    by_id_[traced_.arguments[i].id()] = fusion_.add(arguments[i]);
  for (const mx::array& node : traced_.nodes) {
    const Values values = read(node);
    if (values.size() == 1) by_id_[node.id()] = values[0];
    for (size_t k = 0; values.size() > 1 && k < values.size(); ++k)
      by_id_[node.outputs()[k].id()] = values[k];
  }
  if (!reductions_.empty()) check_reductions_are_last();
  for (const mx::array& result : traced_.results) {
    check_rank(op, "a result", result.shape());
    values_.push_back(fusion_.with_shape(value_of(result), result.shape()));
    dtypes_.push_back(result.dtype());
  }
}

std::optional<Fusion::Call> Compiler::one_call() const {
  if (has_nodes_ || !std::ranges::all_of(dtypes_, is_computable)) return {};
  return fusion_.one_call(values_, dtypes_);
}

// What has no value yet was there before, or is for MLX to compute.
Value Compiler::value_of(const mx::array& a) {
  const auto [entry, is_new] = by_id_.try_emplace(a.id());
  if (!is_new) return entry->second;
  const auto unrounded = traced_.unrounded.find(a.id());
  const mx::array& exact = unrounded == traced_.unrounded.end() ? a : unrounded->second;
  const bool may_be_number = a.ndim() == 0 && is_computable(a.dtype()) && !a.is_tracer();
  const std::optional<double> number = may_be_number ? internals::known_value(exact) : std::nullopt;
  return entry->second = number ? fusion_.formula().number(*number) : fusion_.add(exact);
}

Values Compiler::inputs_of(const mx::array& node) {
  Values inputs;
  for (const mx::array& input : node.inputs()) inputs.push_back(value_of(input));
  return inputs;
}

// A half type is not rounded to.
mx::array Compiler::array_of(const mx::array& a) {
  const Value value = fusion_.with_shape(value_of(a), a.shape());
  if (const mx::array* input = fusion_.array_of(value)) {
    if (input->dtype() == a.dtype()) return *input;
  }
  const mx::array computed = fusion_.compute({value}, {widened(a.dtype())})[0];
  // What reads it later need not compute it again.
  if (fusion_.array_of(value) == nullptr) by_id_[a.id()] = fusion_.add(computed);
  return computed;
}

Values Compiler::add_nodes(const Arrays& made) {
  has_nodes_ = true;
  Values values;
  for (const mx::array& a : made) values.push_back(fusion_.add(a));
  return values;
}

// By output. Empty if MLX is to compute it.
Values Compiler::read(const mx::array& node) {
  if (std::optional<Values> values = read_as_steps(node)) return std::move(*values);
  if (!traced_.dependent.contains(node.id())) return {};
  if (std::optional<Values> values = read_reduction(node)) return std::move(*values);
  if (std::optional<Values> values = read_as_node(node)) return std::move(*values);
  refuse(node.primitive().name());
}

std::optional<Values> Compiler::read_as_steps(const mx::array& node) {
  if (!is_computable(node.dtype())) {
    const bool is_alias = !is_inexact(node) && graph::function_of(node) == "stop_gradient";
    return is_alias ? std::optional(inputs_of(node)) : std::nullopt;
  }
  Formula& f = fusion_.formula();
  if (auto* fused = dynamic_cast<Fused*>(&node.primitive())) {
    if (!fused->formula().counted_axes() || keeps_positions(node))
      return f.insert(fused->formula(), inputs_of(node));
    Arrays inputs;
    for (const mx::array& input : node.inputs()) inputs.push_back(array_of(input));
    return add_nodes(fused->apply(std::move(inputs)));
  }
  if (kind_of(node) == Kind::broadcast) {
    // Under shapeless compilation, its other inputs lend their shapes.
    Value value = value_of(node.inputs()[0]);
    for (const mx::array& lender : std::span(node.inputs()).subspan(1))
      value = f.like(value, value_of(lender));
    return Values{value};
  }
  // Integers are converted as they are loaded, but compared as they are.
  const auto* ours = dynamic_cast<const Primitive*>(&node.primitive());
  const bool converts = (ours != nullptr || graph::function_of(node) == "identity") &&
                        is_inexact(node) && std::ranges::none_of(node.inputs(), is_complex);
  if (!converts && !has_computable_inputs(node)) return {};
  const Values inputs = inputs_of(node);
  Values values;
  for (const mx::array& output : node.siblings().empty() ? Arrays{node} : node.outputs()) {
    const std::optional<Value> value = add_steps(f, output, inputs);
    if (!value) return {};
    values.push_back(*value);
  }
  return values;
}

std::optional<Values> Compiler::read_reduction(const mx::array& node) {
  Formula& f = fusion_.formula();
  if (const auto* fused = dynamic_cast<const FusedReduce*>(&node.primitive())) {
    const Value terms = f.insert(fused->terms().formula(), inputs_of(node))[0];
    return reduce(node, terms, fused->has_truths(), fused->how());
  }
  std::optional<ReduceSpec> how = spec_of(node) != nullptr ? *spec_of(node) : spec_of_theirs(node);
  if (!how) return {};
  if (!has_computable_inputs(node)) {
    reductions_.insert(node.id());
    return read_as_node(node);
  }
  const Map map = std::exchange(how->map, Map::identity);
  const std::optional<Value> terms = add_map(f, map, inputs_of(node));
  if (!terms) return {};
  const bool truths = !is_inexact(node.inputs()[0]) ? !is_inexact(node) : map == Map::logical_not;
  return reduce(node, *terms, truths, *how);
}

Values Compiler::reduce(const mx::array& node, Value terms, bool truths, ReduceSpec how) {
  reductions_.insert(node.id());
  const bool rounds_now = is_only_a_result(node);
  if (!rounds_now) how.dtype = widened(how.dtype);
  terms = fusion_.with_shape(terms, check_broadcast(op_, node.inputs()));
  Values values = add_nodes(fusion_.reduce(terms, truths, how));
  for (Value& value : values) {
    if (!rounds_now) value = round_if_cast(fusion_.formula(), node, value);
  }
  return values;
}

std::optional<Values> Compiler::read_as_node(const mx::array& node) {
  const mx::array& first = node.inputs()[0];
  if (graph::is_count(node)) {
    const mx::array like = fusion_.shape_of(fusion_.with_shape(value_of(first), first.shape()));
    return add_nodes({graph::count_again(node, like, widened(node.dtype()))});
  }
  if (kind_of(node) == Kind::broadcast) {
    mx::array view = array_of(first);
    for (const mx::array& lender : std::span(node.inputs()).subspan(1))
      view = broadcast_like(view, fusion_.shape_of(value_of(lender)), s_);
    return add_nodes({node.inputs().size() > 1 ? view : mx::broadcast_to(view, node.shape(), s_)});
  }
  const bool is_view = changes_unit_axes(node);
  const bool is_exact =
      !is_computable(node.dtype()) || !has_computable_inputs(node) || node.dtype() == mx::bool_;
  const bool is_known = kind_of(node) == Kind::elementwise || !graph::function_of(node).empty() ||
                        reductions_.contains(node.id());
  if (!is_view && !(is_exact && is_known)) return {};
  Arrays inputs;
  for (const mx::array& input : node.inputs()) inputs.push_back(array_of(input));
  const mx::Dtype dtype = is_view ? inputs[0].dtype() : node.dtype();
  return add_nodes(graph::remake(node, std::move(inputs), dtype));
}

// Whether a stochastic step will still run once for each of its elements, in float32.
bool Compiler::keeps_positions(const mx::array& node) const {
  Ids later = {node.id()};
  for (const mx::array& sibling : node.siblings()) later.insert(sibling.id());
  for (const mx::array& each : traced_.nodes) {
    if (std::ranges::none_of(each.inputs(), [&](auto& a) { return later.contains(a.id()); }))
      continue;
    if (each.shape() != node.shape()) return false;
    for (const mx::array& output : each.outputs()) later.insert(output.id());
  }
  return fusion_.domain() == Type::f32;
}

// Whether nothing is done with it but to drop axes and return it.
bool Compiler::is_only_a_result(const mx::array& node) {
  if (readers_.empty()) {
    for (const mx::array& result : traced_.results) readers_[result.id()].push_back(nullptr);
    for (const mx::array& each : traced_.nodes) {
      for (const mx::array& input : each.inputs()) readers_[input.id()].push_back(&each);
    }
  }
  return std::ranges::all_of(node.outputs(), [this](const mx::array& output) {
    return std::ranges::all_of(readers_[output.id()], [this](const mx::array* reader) {
      return reader == nullptr || (changes_unit_axes(*reader) && is_only_a_result(*reader));
    });
  });
}

// A reduction's result may meet the terms again on the way to another, as in mx.var.
void Compiler::check_reductions_are_last() const {
  std::unordered_map<uintptr_t, const mx::array*> largest;  // of the last reductions behind a node
  for (const mx::array& node : traced_.nodes) {
    const mx::array* found =
        reductions_.contains(node.id()) && !is_key_word(node) ? &node : nullptr;
    const size_t read = kind_of(node) == Kind::broadcast ? 1 : node.inputs().size();
    for (size_t i = 0; found != &node && !graph::is_count(node) && i < read; ++i) {
      const mx::array* behind = largest[node.inputs()[i].id()];
      if (behind != nullptr && (found == nullptr || behind->size() > found->size())) found = behind;
    }
    for (const mx::array& output : node.outputs()) largest[output.id()] = found;
  }
  for (const mx::array& result : traced_.results) {
    const mx::array* reduction = largest[result.id()];
    if (reduction != nullptr && result.size() > reduction->size())
      refuse(std::string(reduction->primitive().name()) + " before its end");
  }
}

void Compiler::refuse(const std::string& what) const {
  fail(op_, function_, " has ", what,
       ", which cannot be fused. It may use elementwise functions, and end in a reduction.");
}

Compiler fuse(const char* op, const char* name, const Decomposition& function,
              const Arrays& arguments, mx::Stream stream) {
  for (const mx::array& argument : arguments) check_input(op, "argument", argument, stream);
  // The function's own ops then accept what the stream does, and those that stay are on it.
  std::optional<mx::StreamContext> context;
  if (stream != mx::default_stream(mx::default_device())) context.emplace(stream);
  return {op, name, trace(function, arguments), arguments, stream};
}

}  // namespace ax
