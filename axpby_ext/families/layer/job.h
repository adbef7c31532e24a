// For the primitives' `evaluate`: from arrays to jobs.
#pragma once

#include "families/layer/primitive.h"

namespace ax {

// The first output is the result.
void evaluate_layer(const LayerSpec& spec, const Arrays& inputs, const std::vector<Part>& given,
                    Arrays& outputs, const std::vector<Part>& wanted, const Backend& backend);

}  // namespace ax
