// The primitive of a matmul with a quantized weight.
#pragma once

#include "families/matmul/primitive.h"

namespace ax {

// The result's shape, for x, w, scales and, in the affine mode, biases. It refuses what does not
// fit.
mx::Shape quantized_shape(const Arrays& inputs, const Quantization& format);

mx::array quantized_product(Arrays inputs, const Quantization& format, mx::Stream stream);

}  // namespace ax
