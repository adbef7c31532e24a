// How arrays lie in memory.
#pragma once

#include "core/dims.h"

namespace ax {

// Whether `a` has this shape and covers a block of memory with no gaps or repeats, in any order.
bool fills(const mx::array& a, const mx::Shape& shape);

// Dense strides for the output: those of the inputs if they agree, so that a transposed input
// needs no transposing, and otherwise row-major.
mx::Strides output_strides(const mx::Shape& shape, std::span<const mx::array* const> arrays);

// Whether `a` has the given shape and strides, axes of length 1 aside.
bool has_layout(const mx::array& a, const mx::Shape& shape, const mx::Strides& strides);

}  // namespace ax
