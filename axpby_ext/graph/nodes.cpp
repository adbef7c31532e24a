#include "graph/nodes.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "core/internals/tracing.h"
#include "core/primitive.h"
#include "mlx/ops.h"
#include "mlx/primitives.h"

namespace ax::graph {
namespace {

using internals::is_lazy;
using internals::is_made_by;

template <class P>
auto state_of(const mx::array& a) {
  return static_cast<const P&>(a.primitive()).state();
}

// The elementwise primitives of one output.
const std::unordered_map<std::string_view, std::string_view>& functions() {
  // clang-format off
  static const std::unordered_map<std::string_view, std::string_view> table = {
      {"Abs", "abs"}, {"Add", "add"}, {"ArcCos", "arccos"}, {"ArcCosh", "arccosh"},
      {"ArcSin", "arcsin"}, {"ArcSinh", "arcsinh"}, {"ArcTan", "arctan"}, {"ArcTan2", "arctan2"},
      {"ArcTanh", "arctanh"}, {"AsType", "identity"}, {"BitwiseAnd", "and"},
      {"BitwiseInvert", "invert"}, {"BitwiseOr", "or"}, {"BitwiseXor", "xor"}, {"Ceil", "ceil"},
      {"Conjugate", "conj"}, {"Contiguous", "identity"}, {"Cos", "cos"}, {"Cosh", "cosh"},
      {"Divide", "divide"}, {"Equal", "equal"}, {"Erf", "erf"}, {"ErfInv", "erfinv"},
      {"Exp", "exp"}, {"Expm1", "expm1"}, {"Floor", "floor"}, {"FloorDivide", "floor_divide"},
      {"Full", "identity"}, {"Greater", "greater"}, {"GreaterEqual", "greater_equal"},
      {"Imag", "imag"}, {"LeftShift", "left_shift"}, {"Less", "less"},
      {"LessEqual", "less_equal"}, {"Log", "log"}, {"Log10", "log10"}, {"Log1p", "log1p"},
      {"Log2", "log2"}, {"LogAddExp", "logaddexp"}, {"LogicalAnd", "and"},
      {"LogicalNot", "logical_not"}, {"LogicalOr", "or"}, {"Maximum", "maximum"},
      {"Minimum", "minimum"}, {"Multiply", "multiply"}, {"Negative", "negative"},
      {"NotEqual", "not_equal"}, {"Power", "power"}, {"Real", "real"}, {"Remainder", "remainder"},
      {"RightShift", "right_shift"}, {"Round", "round"}, {"Rsqrt", "rsqrt"}, {"Select", "select"},
      {"Sigmoid", "sigmoid"}, {"Sign", "sign"}, {"Sin", "sin"}, {"Sinh", "sinh"},
      {"Sqrt", "sqrt"}, {"Square", "square"}, {"StopGradient", "stop_gradient"},
      {"Subtract", "subtract"}, {"Tan", "tan"}, {"Tanh", "tanh"},
  };
  // clang-format on
  return table;
}

Kind kind_by_name(std::string_view name) {
  static const auto kinds = [] {
    std::unordered_map<std::string_view, Kind> table;
    const auto add = [&](Kind kind, std::initializer_list<std::string_view> names) {
      for (const std::string_view each : names) table.emplace(each, kind);
    };
    for (const auto& [name, function] : functions()) table.emplace(name, Kind::elementwise);
    add(Kind::matmul, {"AddMM", "Matmul", "QuantizedMatmul"});
    add(Kind::along_rows, {"Concatenate", "LogSumExp", "Max", "Min", "Softmax", "Sum"});
    add(Kind::broadcast, {"Broadcast"});
    add(Kind::reshape, {"ExpandDims", "Flatten", "Reshape", "Squeeze", "Unflatten"});
    add(Kind::slice, {"Slice", "Split"});
    add(Kind::selection, {"Gather"});
    add(Kind::transpose, {"Transpose"});
    // A transform's primal. Gradients are taken by it, so nothing may go round it.
    add(Kind::given, {"Copy"});
    return table;
  }();
  const auto found = kinds.find(name);
  return found == kinds.end() ? Kind::opaque : found->second;
}

using AlongAxis = mx::array (*)(const mx::array&, int, bool, mx::StreamOrDevice);

// Null unless `a` is one of these reductions, whose primitives hold their axes.
AlongAxis reducer_of(const mx::array& a) {
  if (is_made_by(a, "Sum")) return mx::sum;
  if (is_made_by(a, "Max")) return mx::max;
  if (is_made_by(a, "Min")) return mx::min;
  return nullptr;
}

bool is_along_last_axis(const mx::array& a) {
  const int last = static_cast<int>(a.ndim()) - 1;
  if (is_made_by(a, "Concatenate")) return state_of<mx::Concatenate>(a) == last;
  return reducer_of(a) == nullptr || state_of<mx::Reduce>(a).second == std::vector{last};
}

bool has_one_matrix(const mx::array& matmul) {
  for (size_t i = 1; i < matmul.inputs().size(); ++i) {
    if (!is_addend(matmul, i) && weight_of(matmul, i).ndim() > 2) return false;
  }
  const mx::Shape& rows = matmul.inputs()[0].shape();  // under vmap, an addend may have more
  return std::equal(rows.begin(), rows.end() - 1, matmul.shape().begin(), matmul.shape().end() - 1);
}

// One that makes more rows than it is given is no view of them, but a table that is looked up.
bool takes_some_rows(const mx::array& lookup) {
  const mx::array& source = lookup.inputs()[0];
  const auto [axes, sizes] = state_of<mx::Gather>(lookup);
  return std::ranges::count(axes, std::ssize(sizes) - 1) == 0 && !sizes.empty() &&
         sizes.back() == source.shape(-1) && lookup.size() <= source.size();
}

Arrays with_inputs(const mx::array& a, const Arrays& inputs, std::optional<mx::Dtype> dtype) {
  std::vector<mx::Shape> shapes;
  std::vector<mx::Dtype> dtypes;
  for (const mx::array& output : a.outputs()) {
    shapes.push_back(output.shape());
    dtypes.push_back(dtype.value_or(output.dtype()));
  }
  return mx::array::make_arrays(std::move(shapes), dtypes, a.primitive_ptr(), inputs);
}

}  // namespace

std::vector<mx::array> lazy_nodes(const std::vector<mx::array>& roots,
                                  const std::function<bool(const mx::array&)>& enters) {
  std::vector<mx::array> nodes;
  std::unordered_set<uintptr_t> seen;
  std::vector<std::pair<const mx::array*, size_t>> path;  // each with its next input
  const auto enter = [&](const mx::array& a) {
    if (!is_lazy(a) || !seen.insert(a.id()).second || (enters && !enters(a))) return;
    for (const mx::array& sibling : a.siblings()) seen.insert(sibling.id());
    path.emplace_back(&a, 0);
  };
  for (const mx::array& root : roots) {
    enter(root);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next < node->inputs().size()) {
        enter(node->inputs()[next++]);
      } else {
        nodes.push_back(*node);
        path.pop_back();
      }
    }
  }
  return nodes;
}

Kind kind_of(const mx::array& a) {
  if (!is_lazy(a)) return Kind::given;
  if (const auto* ours = dynamic_cast<const Primitive*>(&a.primitive())) {
    if (ours->is_matmul() && has_one_matrix(a)) return Kind::matmul;
    return ours->is_elementwise() ? Kind::elementwise : Kind::opaque;
  }
  const std::string_view name = a.primitive().name();
  // mx.compile fuses only elementwise primitives and broadcasts.
  if (name.starts_with("Compiled")) return a.siblings().empty() ? Kind::elementwise : Kind::opaque;
  const Kind kind = kind_by_name(name);
  if (kind == Kind::along_rows && !is_along_last_axis(a)) return Kind::opaque;
  if (kind == Kind::selection && !takes_some_rows(a)) return Kind::opaque;
  return kind == Kind::matmul && !has_one_matrix(a) ? Kind::opaque : kind;
}

Arrays copy_node(const mx::array& a, const Arrays& inputs) {
  if (is_made_by(a, "Copy") || is_made_by(a, "StopGradient")) return inputs;
  const mx::Stream stream = a.primitive().stream();
  // vmap changes these primitives in place, so no two nodes may share one.
  switch (kind_by_name(a.primitive().name())) {
    case Kind::broadcast: return {mx::broadcast_to(inputs[0], a.shape(), stream)};
    case Kind::reshape: return {mx::reshape(inputs[0], a.shape(), stream)};
    case Kind::transpose: return {mx::transpose(inputs[0], permutation_of(a), stream)};
    default: break;
  }
  return with_inputs(a, inputs, {});
}

Arrays remake(const mx::array& a, Arrays inputs, mx::Dtype dtype) {
  if (auto* ours = dynamic_cast<Primitive*>(&a.primitive())) return ours->apply(std::move(inputs));
  return with_inputs(a, inputs, dtype);
}

std::string_view function_of(const mx::array& a) {
  if (dynamic_cast<const Primitive*>(&a.primitive()) != nullptr) return {};
  if (const auto found = functions().find(a.primitive().name()); found != functions().end())
    return found->second;
  if (is_made_by(a, "DivMod")) return a.sibling_position() == 0 ? "floor_divide" : "remainder";
  return is_made_by(a, "Copy") ? "identity" : "";
}

std::optional<OverAxes> over_axes(const mx::array& a) {
  if (is_made_by(a, "LogSumExp")) return OverAxes{"logsumexp", {-1}};
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kNames = {
      {{"Sum", "sum"},
       {"Prod", "prod"},
       {"Min", "min"},
       {"Max", "max"},
       {"And", "all"},
       {"Or", "any"}}};
  for (const auto& [name, function] : kNames) {
    if (!is_made_by(a, name)) continue;
    std::vector<int> axes = state_of<mx::Reduce>(a).second;
    for (int& axis : axes) axis -= static_cast<int>(a.ndim());
    return OverAxes{function, axes};
  }
  return {};
}

bool is_count(const mx::array& a) { return is_made_by(a, "NumberOfElements"); }

mx::array count_again(const mx::array& count, const mx::array& of, mx::Dtype dtype) {
  const auto [axes, inverted, unused] = state_of<mx::NumberOfElements>(count);
  return mx::number_of_elements(of, axes, inverted, dtype, count.primitive().stream());
}

bool is_addend(const mx::array& matmul, size_t input) {
  if (const auto* ours = dynamic_cast<const Primitive*>(&matmul.primitive()))
    return ours->is_addend(input);
  return input == 2 && is_made_by(matmul, "AddMM");
}

const mx::array& weight_of(const mx::array& matmul, size_t input) {
  const mx::array& weight = matmul.inputs()[input];
  if (weight.ndim() < 3 || !is_lazy(weight) || !is_made_by(weight, "Broadcast")) return weight;
  const mx::array& source = weight.inputs()[0];
  return source.shape() == mx::Shape{weight.shape(-2), weight.shape(-1)} ? source : weight;
}

MatrixOp on_matrices(const mx::array& a) {
  const mx::Stream stream = a.primitive().stream();
  if (is_made_by(a, "Concatenate")) {
    return [stream](Arrays inputs, int) { return mx::concatenate(std::move(inputs), 1, stream); };
  }
  if (const AlongAxis reducer = reducer_of(a)) {
    return [=](const Arrays& inputs, int) { return reducer(inputs[0], 1, true, stream); };
  }
  return [primitive = a.primitive_ptr(), width = a.shape(-1), dtype = a.dtype()](Arrays inputs,
                                                                                 int rows) {
    return mx::array({rows, width}, dtype, primitive, std::move(inputs));
  };
}

mx::array Window::of(const mx::array& a, mx::Stream stream) const {
  mx::Shape stop = start;
  for (size_t i = 0; i < stop.size(); ++i) {
    stop[i] += step[i] * (count[i] - 1) + (step[i] > 0 ? 1 : -1);
    if (stop[i] < 0) stop[i] -= a.shape()[i];  // -1 would mean the last element
  }
  return mx::slice(a, start, std::move(stop), step, stream);
}

Window window_of(const mx::array& slice) {
  if (is_made_by(slice, "Slice")) {
    const auto [start, stop, step] = state_of<mx::Slice>(slice);
    return {start, step, slice.shape()};
  }
  const auto [cuts, axis] = state_of<mx::Split>(slice);
  Window window = {mx::Shape(slice.ndim(), 0), mx::Shape(slice.ndim(), 1), slice.shape()};
  if (slice.sibling_position() > 0) window.start[axis] = cuts[slice.sibling_position() - 1];
  return window;
}

mx::array select_rows(const mx::array& selection, const mx::array& a, mx::Stream stream) {
  auto [axes, sizes] = state_of<mx::Gather>(selection);
  sizes.back() = a.shape(-1);
  const Arrays indices(selection.inputs().begin() + 1, selection.inputs().end());
  return mx::gather(a, indices, axes, sizes, stream);
}

std::vector<int> permutation_of(const mx::array& transpose) {
  return state_of<mx::Transpose>(transpose);
}

}  // namespace ax::graph
