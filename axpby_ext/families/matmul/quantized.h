// The primitive of a matmul with a quantized weight.
#pragma once

#include "families/matmul/primitive.h"

namespace ax {

// The result's shape, for x, w, scales and, in the affine mode, biases. It refuses what does not
// fit.
mx::Shape quantized_shape(const char* op, const Arrays& inputs, const Quantization& format);

// That of the scales or the biases, from the float32 gradient of the dequantized weight.
mx::array gradient_of_table(const Arrays& inputs, int slot, const mx::array& of_weight,
                            const Quantization& format, mx::Stream stream);

mx::array quantized_product(Arrays inputs, const Quantization& format, mx::Stream stream);

}  // namespace ax
