// How a program is spelt. It is a short list of steps, each a function of math/maps.h, that one
// kernel runs on every element. Its values are numbered in order: the inputs, which are arrays, the
// numbers, and the result of each step.
#pragma once

#include "math/maps.h"

namespace ax {

AX_CONST int kMaxInputs = 12;
AX_CONST int kMaxNumbers = 24;
AX_CONST int kMaxSteps = 48;
AX_CONST int kMaxOutputs = 4;

// A word lists up to kMaxOperands values: a step's operands, or the program's results. A step has
// its function above them, and any value for an operand that it lacks.
AX_CONST int kValueBits = 6;
AX_CONST int kMaxValues = 1 << kValueBits;
AX_CONST int kFunctionShift = kMaxOperands * kValueBits;

// In place of its last operand, a stochastic step gets the row-major position of the element, as
// the bits of a float.
AX_FN constexpr uint32_t fold_position(int64_t position) {
  return uint32_t(position) + uint32_t(position >> 32) * 0x9e3779b9u;  // the golden ratio
}

AX_FN constexpr int value_in(uint32_t word, int place) {
  return int(word >> (place * kValueBits)) & (kMaxValues - 1);
}

AX_FN constexpr Map function_of(uint32_t step) { return Map(step >> kFunctionShift); }

}  // namespace ax
