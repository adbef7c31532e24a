// Conversions, the inner loops that all families share. Inner loops see only contiguous blocks that
// fit in the first-level cache. A function is compiled for its domain type alone and conversions
// are loops of their own, so code grows with functions plus types, not with their product.
#pragma once

#include <cstdint>

#include "math/types.h"
#include "runtime/cpu/isa.h"

namespace ax::cpu {

// Loops take a multiple of this many elements: the lanes of the widest vector.
constexpr int kPack = 16;

using Converter = void (*)(const void* from, void* to, int64_t n);

// Gives null if the types are the same.
using FindConverter = Converter (*)(Type from, Type to);

AX_DECLARE_LOOPS(FindConverter, converters)

}  // namespace ax::cpu
