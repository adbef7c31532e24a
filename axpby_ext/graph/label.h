// A number on a lazy array, by which a later op knows what the array holds without computing it.
#pragma once

#include "core/primitive.h"

namespace ax {

// The same values.
mx::array with_label(const mx::array& a, int64_t label, mx::Stream stream);

// Empty once the array has been computed, or changed in any way. mx.checkpoint keeps it.
std::optional<int64_t> label_of(const mx::array& a);

}  // namespace ax
