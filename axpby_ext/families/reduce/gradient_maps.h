// The elementwise passes of reductions' gradients.
#pragma once

#include "core/operand.h"
#include "families/reduce/primitive.h"

namespace ax {

// A map of math/reduce_maps.h, whose operands are the terms x, a factor g, and statistics of x over
// `axes`. The statistics must take no gradient, except for the offset of Map::centered.
mx::array apply_weights(Map map, const Operands& operands, const Axes& axes, mx::Dtype dtype,
                        mx::Stream stream);

}  // namespace ax
