// The gradients of the losses, decomposed into other ops.
#pragma once

#include "families/loss/primitive.h"

namespace ax {

// The gradient of the logits or of the second array, from other ops and in loss_dtype. The backward
// kernel is differentiated through it.
mx::array decomposed_gradient(const LossSettings& settings, const LossArrays& arrays, Role of,
                              mx::Stream stream);

}  // namespace ax
