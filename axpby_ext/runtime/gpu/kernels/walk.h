// From a thread's number to offsets in strided arrays. Index is int32_t wherever that is enough:
// GPUs have no 64-bit divider or multiplier.
#pragma once

#include "runtime/gpu/kernels/interface.h"

namespace ax {
namespace gpu {

struct Position {
  uint32_t group;  // may be past the last one asked for, since the grid is a rectangle
  int member;      // in the group
};

template <class Index>
struct Offsets {
  Index of[kWalkSlots];
};

AX_FN int32_t divide(int32_t n, AX_PARAM Divisor& d) {
  return int32_t((multiply_high(uint32_t(n), d.multiplier) + uint32_t(n)) >> d.shift);
}

AX_FN int64_t divide(int64_t n, AX_PARAM Divisor& d) { return int64_t(uint64_t(n) / d.value); }

// `step` must lie within the walk.
template <class Index>
AX_FN Offsets<Index> offsets_at(AX_PARAM WalkDim* dims, int rank, Index step) {
  Offsets<Index> offsets = {};
  for (int d = 0; d < rank; ++d) {
    const Index outer = d + 1 < rank ? divide(step, dims[d].size) : Index(0);
    const Index position = step - outer * Index(dims[d].size.value);
    AX_UNROLL
    for (int slot = 0; slot < kWalkSlots; ++slot) {
      offsets.of[slot] += position * Index(dims[d].stride[slot]);
    }
    step = outer;
  }
  return offsets;
}

// How many of the `most` elements from `index` on lie before `end`.
template <class Index>
AX_FN int count_before(Index end, Index index, int most) {
  return end - index >= most ? most : end > index ? int(end - index) : 0;
}

}  // namespace gpu
}  // namespace ax
