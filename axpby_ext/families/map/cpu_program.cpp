#include "families/map/cpu_program.h"

#include <bit>
#include <numeric>

namespace ax::cpu {

Interpreter::Interpreter(const Program& program, Type domain)
    : program_(program),
      domain_(domain),
      block_(program.step_count == 1 && program.first_step() <= kMaxOperands ? kBlock
                                                                             : kShortBlock),
      pitch_(block_ * size_of(domain) + kPadding) {
  for (int k = 0; k < program.step_count; ++k)
    kernels_[k] = map_loops()(function_of(program.steps[k]), domain);
  assign_places();
}

// A linear scan: a step takes the first block whose value is not read again.
void Interpreter::assign_places() {
  const int first = program_.first_step();
  std::array<int, kMaxValues> last_reader{};
  for (int k = 0; k < program_.step_count; ++k) {
    for (int i = 0; i < kMaxOperands; ++i) last_reader[value_in(program_.steps[k], i)] = k;
  }
  for (int i = 0; i < program_.outputs; ++i) last_reader[value_in(program_.results, i)] = kMaxSteps;

  std::iota(places_.begin(), places_.begin() + first, 0);
  uint64_t free = ~uint64_t{0} << first;
  for (int k = 0; k < program_.step_count; ++k) {
    for (int i = 0; i < kMaxOperands; ++i) {
      const int value = value_in(program_.steps[k], i);
      if (value >= first && last_reader[value] == k) free |= uint64_t{1} << places_[value];
    }
    places_[first + k] = std::countr_zero(free);
    free &= free - 1;
  }
}

void Interpreter::fill_numbers(int64_t n, Scratch& scratch) const {
  for (int i = 0; i < program_.number_count; ++i)
    fill(block_of(program_.inputs + i, scratch), n, domain_, program_.numbers[i]);
}

void Interpreter::run(const Inputs& inputs, int64_t n, void* last, Scratch& scratch) const {
  for (int k = 0; k < program_.step_count; ++k) {
    std::array<const void*, kMaxOperands> operands{};
    for (int i = 0; i < kMaxOperands; ++i) {
      const int value = value_in(program_.steps[k], i);
      operands[i] = value < program_.inputs ? inputs[value] : block_of(value, scratch);
    }
    const bool direct = last != nullptr && k + 1 == program_.step_count;
    kernels_[k](operands.data(), direct ? last : block_of(program_.first_step() + k, scratch), n);
  }
}

}  // namespace ax::cpu
