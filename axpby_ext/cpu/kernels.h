// The inner loops, compiled once for each instruction set. They see only contiguous blocks that
// fit in the first-level cache. A function is compiled for its domain type alone and conversions
// are loops of their own, so code grows with functions plus types, not with their product.
#pragma once

#include <cstdint>

#include "math/types.h"

namespace ax {
enum class Map : uint32_t;
}

namespace ax::cpu {

// Kernels take a multiple of this many elements: the lanes of the widest vector.
constexpr int kPack = 16;

using MapKernel = void (*)(const void* const* operands, void* out, int64_t n);
using Converter = void (*)(const void* from, void* to, int64_t n);

struct Kernels {
  const char* isa;
  MapKernel (*map)(Map map, Type domain);
  Converter (*converter)(Type from, Type to);  // null if the types are the same
};

// The kernels of the best instruction set that the processor has, or of AXPBY_CPU_ISA's.
const Kernels& kernels();

}  // namespace ax::cpu
