// The shapes that a layer takes.
#pragma once

#include "core/checks.h"
#include "families/layer/primitive.h"

namespace ax {

// Throws if the inputs do not fit each other.
mx::Shape result_shape(const LayerSpec& spec, const LayerArrays& inputs);

}  // namespace ax
