#include "families/arithmetic/elementwise.h"

#include "core/checks.h"
#include "families/arithmetic/fusion.h"
#include "families/map/cpu.h"
#include "families/map/gpu.h"
#include "families/map/job.h"
#include "runtime/backend.h"

namespace ax {

const char* name_of(Map map) {
#define AX_NAME(name, ...) #name,
  static constexpr std::array kNames = {AX_ALL_MAPS(AX_NAME)};
  return kNames.at(static_cast<size_t>(map));
}

mx::array apply_map(Map map, const Operands& operands, Type domain, mx::Dtype dtype,
                    mx::Stream stream) {
  return std::make_shared<Elementwise>(stream, map, domain, dtype)->of(operands);
}

mx::array Elementwise::of(const Operands& operands) {
  Arrays inputs;
  for (const Operand& operand : operands) {
    if (const mx::array* array = operand.array()) inputs.push_back(*array);
    is_array_[arity_] = operand.array() != nullptr;
    numbers_[arity_++] = operand.number();
  }
  inputs_ = static_cast<int>(inputs.size());
  return std::move(apply(std::move(inputs))[0]);
}

Program Elementwise::program() const {
  Program program{inputs_};
  std::array<int, kMaxOperands> values{};
  for (int i = 0, input = 0; i < arity_; ++i)
    values[i] = is_array_[i] ? input++ : program.add_number(numbers_[i]);
  program.add_result(program.add_step(map_, values));
  return program;
}

std::vector<Formula::Value> Elementwise::operands_in(
    Formula& formula, const std::vector<Formula::Value>& inputs) const {
  std::vector<Formula::Value> operands(arity_);
  for (int i = 0, input = 0; i < arity_; ++i)
    operands[i] = is_array_[i] ? inputs[input++] : formula.number(numbers_[i]);
  return operands;
}

Formula Elementwise::formula() const {
  Formula f;
  std::vector<Formula::Value> inputs(inputs_);
  for (Formula::Value& input : inputs) input = f.input();
  f.results = {f.step(map_, operands_in(f, inputs))};
  return f;
}

void Elementwise::evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) {
  MapJob job{program(), domain_};
  for (size_t i = 0; i < inputs.size(); ++i) job.inputs[i] = &inputs[i];
  if (allocate_and_plan(job, outputs, inputs, backend)) backend.execute(job);
}

Arrays Elementwise::gradients(const Arrays& primals, const Cotangents& cotangents,
                              const std::vector<int>& argnums, const Arrays& outputs) {
  return Fusion(formula(), primals, domain_, stream()).vjp(cotangents, argnums, outputs[0].shape());
}

Arrays Elementwise::output_tangents(const Arrays& primals, const Arrays& tangents,
                                    const std::vector<int>& argnums) {
  return Fusion(formula(), primals, domain_, stream()).jvp(tangents, argnums, {dtype_});
}

std::vector<mx::Shape> Elementwise::output_shapes(const Arrays& inputs) {
  return {check_broadcast(name(), inputs)};
}

bool Elementwise::equals(const Primitive& other) const {
  const auto& that = static_cast<const Elementwise&>(other);
  return map_ == that.map_ && domain_ == that.domain_ && dtype_ == that.dtype_ &&
         is_array_ == that.is_array_ && same_bits(numbers_, that.numbers_);
}

}  // namespace ax
