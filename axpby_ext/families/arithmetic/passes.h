// Fits a formula to programs.
#pragma once

#include "families/arithmetic/formula.h"
#include "families/map/program.h"

namespace ax {

// A program, and the arrays that it reads and writes. They are numbered: the formula's inputs, and
// then temporaries in the order in which they are written. The last pass writes the results.
struct Pass {
  Program program;
  std::vector<int> reads{};
};

// One pass if the formula fits, which then reads all its inputs in order. It has at most
// kMaxOutputs results.
std::vector<Pass> plan_passes(const Formula& formula);

}  // namespace ax
