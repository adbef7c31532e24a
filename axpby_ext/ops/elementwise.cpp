#include "ops/elementwise.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "mlx/ops.h"
#include "mlx/utils.h"

namespace ax {
namespace {

mx::Shape broadcast_shape(const Arrays& inputs) {
  mx::Shape shape = inputs[0].shape();
  for (const mx::array& input : inputs) {
    if (input.shape() != shape) shape = mx::broadcast_shapes(shape, input.shape());
  }
  return shape;
}

bool takes_gradient(mx::Dtype dtype) { return !is_integer(type_of(dtype)); }

}  // namespace

Type float_domain(mx::Dtype dtype) {
  return dtype == mx::float64 || dtype == mx::complex64 ? type_of(dtype) : Type::f32;
}

mx::Dtype at_least_float(mx::Dtype dtype) { return takes_gradient(dtype) ? dtype : mx::float32; }

mx::array sum_like(const mx::array& gradient, const mx::array& x, mx::Stream stream) {
  const int added = static_cast<int>(gradient.ndim() - x.ndim());
  std::vector<int> leading;
  std::vector<int> axes;
  for (int axis = 0; axis < static_cast<int>(gradient.ndim()); ++axis) {
    if (axis < added) leading.push_back(axis);
    if (axis < added || x.shape(axis - added) != gradient.shape(axis)) axes.push_back(axis);
  }
  return mx::astype(mx::squeeze(mx::sum(gradient, axes, true, stream), leading, stream), x.dtype(),
                    stream);
}

mx::array Elementwise::apply(const Operands& operands) {
  Arrays inputs;
  for (const Operand& operand : operands) {
    if (const mx::array* array = operand.array()) {
      slots_[inputs.size()] = arity_;
      // A zero gradient would flow on into whatever made the integers, which may refuse it.
      const bool stop = !takes_gradient(array->dtype()) && array->has_primitive();
      inputs.push_back(stop ? mx::stop_gradient(*array, stream()) : *array);
    }
    numbers_[arity_++] = operand.number();
  }
  return result_of(std::move(inputs));
}

mx::array Elementwise::result_of(Arrays inputs) {
  mx::Shape shape = broadcast_shape(inputs);
  return mx::array(std::move(shape), dtype_, shared_from_this(), std::move(inputs));
}

Operands Elementwise::operands_of(const Arrays& inputs) const {
  Operands operands(numbers_.begin(), numbers_.begin() + arity_);
  for (size_t i = 0; i < inputs.size(); ++i) operands[slots_[i]] = inputs[i];
  return operands;
}

void Elementwise::evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) {
  mx::array& out = outputs[0];
  if (out.size() == 0) return backend.allocate(out);
  MapJob job{map_, domain_, arity_, {}, numbers_};
  for (size_t i = 0; i < inputs.size(); ++i) job.arrays[slots_[i]] = &inputs[i];
  backend.allocate_or_reuse(out, output_strides(out.shape(), job.arrays), inputs);
  job.arrays[kOutputSlot] = &out;
  plan_loop(job);
  backend.execute(job);
}

Arrays Elementwise::vjp(const Arrays& primals, const Arrays& cotangents,
                        const std::vector<int>& argnums, const Arrays& /*outputs*/) {
  const Operands operands = operands_of(primals);
  Arrays gradients;
  for (const int i : argnums) {
    const bool flows = takes_gradient(primals[i].dtype()) && takes_gradient(dtype_);
    gradients.push_back(flows ? pull_back(operands, slots_[i], cotangents[0])
                              : mx::zeros_like(primals[i], stream()));
  }
  return gradients;
}

Arrays Elementwise::jvp(const Arrays& primals, const Arrays& tangents,
                        const std::vector<int>& argnums) {
  Tangents by_slot;
  bool moves = false;
  for (size_t k = 0; k < argnums.size(); ++k) {
    if (!takes_gradient(primals[argnums[k]].dtype()) || !takes_gradient(dtype_)) continue;
    by_slot[slots_[argnums[k]]] = tangents[k];
    moves = true;
  }
  const mx::array tangent =
      moves ? push_forward(operands_of(primals), by_slot) : mx::array(0, dtype_);
  if (moves && tangent.shape() == broadcast_shape(primals)) return {tangent};
  // Unlike broadcast_to, this follows the shapes under shapeless compilation.
  Arrays all = primals;
  all.push_back(tangent);
  return {mx::broadcast_arrays(all, stream()).back()};
}

std::pair<Arrays, std::vector<int>> Elementwise::vmap(const Arrays& inputs,
                                                      const std::vector<int>& axes) {
  size_t rank = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    rank = std::max(rank, inputs[i].ndim() - (axes[i] >= 0 ? 1 : 0));
  }
  Arrays batched = inputs;
  int out_axis = -1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (axes[i] < 0) continue;
    std::vector<int> missing(rank + 1 - inputs[i].ndim());
    std::iota(missing.begin(), missing.end(), 1);
    batched[i] = mx::expand_dims(mx::moveaxis(inputs[i], axes[i], 0, stream()), missing, stream());
    out_axis = 0;
  }
  return {{result_of(std::move(batched))}, {out_axis}};
}

std::vector<mx::Shape> Elementwise::output_shapes(const Arrays& inputs) {
  return {broadcast_shape(inputs)};
}

bool Elementwise::is_equivalent(const mx::Primitive& other) const {
  const auto& that = static_cast<const Elementwise&>(other);
  // By their bits, since 0 and -0 give different results.
  const auto bits = [](double x) { return std::bit_cast<uint64_t>(x); };
  return map_ == that.map_ && domain_ == that.domain_ && dtype_ == that.dtype_ &&
         slots_ == that.slots_ && std::ranges::equal(numbers_, that.numbers_, {}, bits, bits);
}

}  // namespace ax
