// What the host and every GPU kernel agree on.
#pragma once

#include "math/types.h"

// There are few entry points. Each is specialised by constants when it is first used: they are
// function constants in Metal and constexpr values in CUDA, so the branches on them cost nothing,
// and no binary holds the product of functions, types and layouts. A list of them has rows X(type,
// name, index), and a kernel reads one as spec::name().
//
// These say how each of 16 buffers is read or written: see type_at and access_at. The other
// lists are in families/constants.h.
#define AX_BUFFER_CONSTANTS(X) \
  X(uint32_t, types, 0)        \
  X(uint32_t, accesses, 1) X(uint32_t, more_types, 2) X(uint32_t, more_accesses, 3)

// Makes a list's constants readable in kernels. The dialects define it.
#if !defined(AX_DEFINE_CONSTANTS)
#define AX_DEFINE_CONSTANTS(LIST)
#endif

// The length of an array of which a constant says how much is used. Of the one that ends a kernel's
// parameters the host fills in the longest, but CUDA copies what the kernel declares, at about a
// microsecond a kilobyte for each launch.
#if !defined(AX_IN_USE)
#define AX_IN_USE(used, most) (most)
#endif

// Before a statement that only a kernel with such constants can reach. Where they are known to the
// compiler's front end, it then instantiates no template for the others.
#if !defined(AX_ONLY_IF)
#define AX_ONLY_IF(condition)
#endif

// A template argument for such conditions: `value` where the front end knows it.
#if !defined(AX_IF_KNOWN)
#define AX_IF_KNOWN(value, otherwise) (otherwise)
#endif

namespace ax {
namespace gpu {

AX_DEFINE_CONSTANTS(AX_BUFFER_CONSTANTS)

// Threads in every threadgroup. Metal pipelines may allow well under 1024.
AX_CONST int kThreads = 256;

// Threads that run in step, on every GPU that MLX supports.
AX_CONST int kSimdWidth = 32;
AX_CONST int kSimdGroups = kThreads / kSimdWidth;

// The widest load or store, in bytes.
AX_CONST int kVectorBytes = 16;

// Of a buffer's Type in spec::types(), and of its Access in spec::accesses().
AX_CONST int kSlotBits = 4;
AX_CONST int kSlotsInWord = 32 / kSlotBits;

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

// As in core/dims.h.
AX_CONST int kWalkSlots = 5;
AX_CONST int kWalkDims = 32;

struct WalkDim {
  Divisor size;
  int64_t stride[kWalkSlots];
};

}  // namespace gpu
}  // namespace ax
