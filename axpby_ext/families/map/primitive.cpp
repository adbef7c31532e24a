#include "families/map/primitive.h"

#include <algorithm>

#include "core/batching.h"
#include "core/shapes.h"
#include "families/map/cpu.h"
#include "families/map/gpu.h"
#include "families/reduce/op.h"
#include "mlx/ops.h"
#include "mlx/utils.h"
#include "runtime/backend.h"

namespace ax {
namespace {

mx::Shape broadcast_shape(const Arrays& inputs) {
  mx::Shape shape = inputs[0].shape();
  for (const mx::array& input : inputs) {
    if (input.shape() != shape) shape = mx::broadcast_shapes(shape, input.shape());
  }
  return shape;
}

}  // namespace

mx::array sum_like(const mx::array& gradient, const mx::array& x, mx::Stream stream) {
  return pull_back_product(x, 1.0, gradient, stream);
}

mx::array Elementwise::apply(const Operands& operands) {
  Arrays inputs;
  for (const Operand& operand : operands) {
    if (const mx::array* array = operand.array()) {
      slots_[inputs.size()] = arity_;
      inputs.push_back(without_gradient_if_integer(*array, stream()));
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
    const bool flows = is_inexact(primals[i]) && is_inexact(dtype_);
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
    if (!is_inexact(primals[argnums[k]]) || !is_inexact(dtype_)) continue;
    by_slot[slots_[argnums[k]]] = tangents[k];
    moves = true;
  }
  mx::array tangent = moves ? push_forward(operands_of(primals), by_slot) : mx::array(0, dtype_);
  if (moves && tangent.shape() == broadcast_shape(primals)) return {tangent};
  for (const mx::array& primal : primals) tangent = broadcast_like(tangent, primal, stream());
  return {tangent};
}

std::pair<Arrays, std::vector<int>> Elementwise::vmap(const Arrays& inputs,
                                                      const std::vector<int>& axes) {
  auto [batched, out_axis] = batch_in_front(inputs, axes, stream());
  return {{result_of(std::move(batched))}, {out_axis}};
}

std::vector<mx::Shape> Elementwise::output_shapes(const Arrays& inputs) {
  return {broadcast_shape(inputs)};
}

bool Elementwise::is_equivalent(const mx::Primitive& other) const {
  const auto& that = static_cast<const Elementwise&>(other);
  return map_ == that.map_ && domain_ == that.domain_ && dtype_ == that.dtype_ &&
         slots_ == that.slots_ && same_bits(numbers_, that.numbers_);
}

}  // namespace ax
