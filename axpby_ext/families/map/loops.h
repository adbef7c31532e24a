// The inner loops of the functions in math/maps.h.
#pragma once

#include "math/maps.h"
#include "runtime/cpu/loops.h"

namespace ax::cpu {

using MapKernel = void (*)(const void* const* operands, void* out, int64_t n);

// Gives null for a function that has no meaning in the domain.
using FindMapKernel = MapKernel (*)(Map map, Type domain);

AX_DECLARE_LOOPS(FindMapKernel, map_loops)

}  // namespace ax::cpu
