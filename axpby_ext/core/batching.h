// What the vmaps of primitives share.
#pragma once

#include <algorithm>

#include "core/primitive.h"

namespace ax {

// It may not be, where an input comes from a mapped array's shape alone.
inline bool is_any_mapped(const std::vector<int>& axes) { return std::ranges::max(axes) >= 0; }

// Gives every input a first axis for the batch, of length 1 where it is not mapped.
Arrays batch_first(const Arrays& inputs, const std::vector<int>& axes, mx::Stream stream);

// The inputs with their mapped axes in front of all others, so that they broadcast as each sample's
// do; and the mapped axis of the result, which is 0, or -1 if no input has one.
std::pair<Arrays, int> batch_in_front(const Arrays& inputs, const std::vector<int>& axes,
                                      mx::Stream stream);

}  // namespace ax
