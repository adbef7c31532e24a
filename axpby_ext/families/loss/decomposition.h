// The gradients of the losses, decomposed into other ops.
#pragma once

#include "families/loss/primitive.h"

namespace ax {

// The gradient of the logits, the second array or the temperature, in loss_dtype, from the inputs,
// the statistics and the cotangents. It is not yet summed over axes that the input was broadcast
// along. The backward kernel is differentiated through it.
mx::array decomposed_gradient(const LossSettings& settings, const LossArrays& arrays, Role of,
                              mx::Stream stream);

// The tangents of the results, for those of some inputs.
LossArrays decomposed_tangents(const LossSettings& settings, const LossArrays& inputs,
                               const LossArrays& results, const LossArrays& tangents,
                               mx::Stream stream);

}  // namespace ax
