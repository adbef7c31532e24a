// A layer's two passes, made of other ops. They serve the jvp and second derivatives.
#pragma once

#include "families/layer/primitive.h"

namespace ax {

mx::array decomposed_layer(const LayerSpec& spec, const LayerArrays& inputs, mx::Stream stream);

// Those of the input, which is the result, the weight and the bias.
LayerArrays decomposed_gradients(const LayerSpec& spec, const LayerArrays& inputs,
                                 mx::Stream stream);

}  // namespace ax
