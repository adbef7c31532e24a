// vmap for primitives whose inputs broadcast.
#pragma once

#include "ops/primitive.h"

namespace ax {

// The inputs with their mapped axes in front of all others, so that they broadcast as each sample's
// do; and the mapped axis of the result, which is 0, or -1 if no input has one.
std::pair<Arrays, int> batch_in_front(const Arrays& inputs, const std::vector<int>& axes,
                                      mx::Stream stream);

}  // namespace ax
