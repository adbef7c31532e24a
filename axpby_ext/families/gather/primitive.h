// The primitives behind op.h.
#pragma once

#include "families/gather/checks.h"

namespace ax {

constexpr const char* kTake = "take_along_axis";
constexpr const char* kScatter = "scatter_add_along_axis";

// The inputs are the table and the indices. `fill` has the bits that an index out of range gives.
mx::array take(const Arrays& inputs, IndexedAxis along, uint64_t fill, mx::Stream stream);

// The inputs are the table, the indices and the values, which have the indices' rank.
mx::array scatter_add(const Arrays& inputs, IndexedAxis along, mx::Stream stream);

}  // namespace ax
