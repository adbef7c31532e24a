#include "families/map/primitive.h"

#include "core/checks.h"
#include "families/map/cpu.h"
#include "families/map/gpu.h"
#include "families/map/primitive_job.h"
#include "families/reduce/op_shapes.h"
#include "runtime/backend.h"

namespace ax {

mx::array Elementwise::of(const Operands& operands) {
  Arrays inputs;
  for (const Operand& operand : operands) {
    if (const mx::array* array = operand.array()) {
      slots_[inputs_++] = arity_;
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

Program Elementwise::program() const {
  Program program{inputs_};
  std::array<int, kMaxOperands> values{};
  for (int slot = 0, input = 0; slot < arity_; ++slot) {
    const bool is_array = input < inputs_ && slots_[input] == slot;
    values[slot] = is_array ? input++ : program.add_number(numbers_[slot]);
  }
  program.add_result(program.add_step(map_, values));
  return program;
}

void Elementwise::evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) {
  MapJob job{program(), domain_};
  for (size_t i = 0; i < inputs.size(); ++i) job.inputs[i] = &inputs[i];
  if (allocate_and_plan(job, outputs, inputs, backend)) backend.execute(job);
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

}  // namespace ax
