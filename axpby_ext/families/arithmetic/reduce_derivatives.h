// The calculus of reductions.
#pragma once

#include "families/arithmetic/reduce.h"

namespace ax {

// The gradient of the operand in `slot`, an array of a float type.
mx::array pull_back(const ReduceSpec& how, const Arrays& operands, int slot,
                    const Cotangents& cotangents, const Arrays& results, mx::Stream stream);

// The results' tangents. At least one operand has one.
Arrays push_forward(const ReduceSpec& how, const Arrays& operands,
                    const std::array<std::optional<mx::array>, kReduceOperands>& tangents,
                    mx::Stream stream);

}  // namespace ax
