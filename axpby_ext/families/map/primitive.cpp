#include "families/map/primitive.h"

#include "core/checks.h"
#include "families/map/cpu.h"
#include "families/map/gpu.h"
#include "families/reduce/op_shapes.h"
#include "runtime/backend.h"

namespace ax {

mx::array Elementwise::of(const Operands& operands) {
  Arrays inputs;
  for (const Operand& operand : operands) {
    if (const mx::array* array = operand.array()) {
      slots_[inputs.size()] = arity_;
      inputs.push_back(*array);
    }
    numbers_[arity_++] = operand.number();
  }
  return std::move(apply(std::move(inputs))[0]);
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

Arrays Elementwise::gradients(const Arrays& primals, const Cotangents& cotangents,
                              const std::vector<int>& argnums, const Arrays& /*outputs*/) {
  const Operands operands = operands_of(primals);
  Arrays results;
  for (const int i : argnums)
    results.push_back(pull_back(operands, slots_[i], cotangents[0].value()));
  return results;
}

Arrays Elementwise::output_tangents(const Arrays& primals, const Arrays& tangents,
                                    const std::vector<int>& argnums) {
  Tangents by_slot;
  for (size_t k = 0; k < argnums.size(); ++k) by_slot[slots_[argnums[k]]] = tangents[k];
  mx::array tangent = push_forward(operands_of(primals), by_slot);
  for (const mx::array& primal : primals) tangent = broadcast_like(tangent, primal, stream());
  return {tangent};
}

std::vector<mx::Shape> Elementwise::output_shapes(const Arrays& inputs) {
  return {check_broadcast(name(), inputs)};
}

bool Elementwise::equals(const Primitive& other) const {
  const auto& that = static_cast<const Elementwise&>(other);
  return map_ == that.map_ && domain_ == that.domain_ && dtype_ == that.dtype_ &&
         slots_ == that.slots_ && same_bits(numbers_, that.numbers_);
}

mx::array row_major(const mx::array& a, const mx::Shape& shape, mx::Dtype dtype,
                    const Backend& backend) {
  if (a.size() == 0 || (a.shape() == shape && a.dtype() == dtype && a.flags().row_contiguous))
    return a;
  mx::array copy = backend.scratch(shape, dtype);
  MapJob job{Map::identity, type_of(dtype), 1, {&a, nullptr, nullptr, nullptr, &copy}};
  plan_loop(job);
  backend.execute(job);
  return copy;
}

}  // namespace ax
