// What the host and every GPU kernel agree on.
#pragma once

#include "math/types.h"

// There are few entry points. Each is specialised by these constants, X(name, index), when it is
// first used: they are function constants in Metal and constexpr values in CUDA, so the branches on
// them cost nothing, and no binary holds the product of functions, types and layouts.
#define AX_CONSTANTS(X)                                                       \
  X(function, 0)   /* a Map */                                                \
  X(domain, 1)     /* the Type that it computes in */                         \
  X(types, 2)      /* each buffer's Type, a field for each */                 \
  X(accesses, 3)   /* each buffer's Access, a field for each */               \
  X(width, 4)      /* consecutive elements that a thread takes at once */     \
  X(rank, 5)       /* dimensions in use */                                    \
  X(reducer, 6)    /* a Reducer */                                            \
  X(reduction, 7)  /* a Reduction */                                          \
  X(inner_rank, 8) /* dimensions in use by a second walk, inside the first */ \
  X(method, 9)     /* a family's own choices, a field for each */

// The length of the array that ends a kernel's parameters. The host fills in the longest, but CUDA
// copies what the kernel declares, at about a microsecond a kilobyte for each launch.
#if !defined(AX_IN_USE)
#define AX_IN_USE(used, most) (most)
#endif

namespace ax {
namespace gpu {

// Threads in every threadgroup. Metal pipelines may allow well under 1024.
AX_CONST int kThreads = 256;

// Threads that run in step, on every GPU that MLX supports.
AX_CONST int kSimdWidth = 32;
AX_CONST int kSimdGroups = kThreads / kSimdWidth;

// The widest load or store, in bytes.
AX_CONST int kVectorBytes = 16;

AX_CONST int kFieldBits = 4;

AX_FN constexpr uint32_t field_of(uint32_t fields, int slot) {
  return (fields >> (slot * kFieldBits)) & ((1u << kFieldBits) - 1u);
}

// How a thread reaches the consecutive elements that it takes.
enum class Access : uint32_t {
  number,     // not in memory: the value is a parameter
  uniform,    // the whole array is one element
  dense,      // aligned vectors, at the same index as the output
  vector,     // aligned vectors, at an offset of its own
  repeated,   // one element for all of them
  strided,    // one load each, a stride apart
  scattered,  // one load each, at an offset of its own: they may span rows
  // Along the other axis of a tile, through threadgroup memory:
  transposed_vector,
  transposed_strided,
};

// Divides numbers below 2^31 by `value` with a multiplication and a shift.
struct Divisor {
  uint64_t value;
  uint32_t multiplier;
  uint32_t shift;
};

// As in layout/dims.h.
AX_CONST int kWalkSlots = 5;
AX_CONST int kWalkDims = 32;

struct WalkDim {
  Divisor size;
  int64_t stride[kWalkSlots];
};

}  // namespace gpu
}  // namespace ax
