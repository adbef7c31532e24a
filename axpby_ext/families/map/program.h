// The programs of math/program.h, on the host.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "math/program.h"

namespace ax {

// Its inputs and numbers must be there before its first step is added.
struct Program {
  int inputs = 0;
  int number_count = 0;
  int step_count = 0;
  int outputs = 0;
  uint32_t results = 0;  // they are steps, and one of them is the last
  // If it has a stochastic step: how many last axes positions run over. Any others are a vmap's.
  std::optional<int> counted_axes{};
  std::array<double, kMaxNumbers> numbers{};
  std::array<uint32_t, kMaxSteps> steps{};
  std::array<uint8_t, kMaxSteps> arities{};

  // One step, whose operands are the inputs.
  static Program of(Map function, int inputs) {
    constexpr std::array kInOrder = {0, 1, 2, 3};
    Program program{inputs};
    program.add_result(program.add_step(function, std::span(kInOrder).first(inputs)));
    return program;
  }

  [[nodiscard]] int first_step() const { return inputs + number_count; }

  // The function, if `of` made this or could have; otherwise Map::count.
  [[nodiscard]] Map only_function() const {
    const Map function = function_of(steps[0]);
    const bool plain = step_count == 1 && number_count == 0 && inputs <= kMaxOperands &&
                       steps[0] == of(function, inputs).steps[0];
    return plain ? function : Map::count;
  }

  // Whether a result is computed from a value.
  [[nodiscard]] bool reads(int result, int value) const {
    uint64_t needed = uint64_t{1} << value_in(results, result);
    for (int step = step_count - 1; step >= 0; --step) {
      for (int i = 0; (needed >> (first_step() + step) & 1) != 0 && i < arities[step]; ++i)
        needed |= uint64_t{1} << value_in(steps[step], i);
    }
    return (needed >> value & 1) != 0;
  }

  // These two return the new value.
  int add_number(double number) {
    numbers.at(number_count) = number;
    return inputs + number_count++;
  }

  int add_step(Map function, std::span<const int> operands) {
    uint32_t word = static_cast<uint32_t>(function) << kFunctionShift;
    for (size_t i = 0; i < operands.size(); ++i) word |= operands[i] << (i * kValueBits);
    steps.at(step_count) = word;
    arities[step_count] = operands.size();
    return first_step() + step_count++;
  }

  void add_result(int value) { results |= value << (outputs++ * kValueBits); }
};

}  // namespace ax
