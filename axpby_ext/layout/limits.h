// The thresholds by which loops and kernels are chosen. They are data so that tests can lower them
// and reach every path with small arrays.
#pragma once

#include <cstdint>

// X(name, default)
#define AX_LIMITS(X)                                                                           \
  /* Elements that repay waking one more CPU thread. */                                        \
  X(thread_grain, 1 << 16)                                                                     \
  /* A transposed input is read in tiles if both of the tile's axes are at least this long. */ \
  X(min_tile_side, 16)                                                                         \
  /* The largest offset that a GPU kernel holds in 32 bits, with room for a last tile. */      \
  X(max_offset_32, (1LL << 31) - (1 << 16))                                                    \
  /* Threadgroups in a row of the grid. Metal cuts a row of 2^32 threads short. */             \
  X(max_grid_width, 1 << 22)

namespace ax {

struct Limits {
#define AX_FIELD(name, value) int64_t name = value;
  AX_LIMITS(AX_FIELD)
#undef AX_FIELD
};

// Changed only by tests, while nothing is being evaluated.
inline Limits limits;

}  // namespace ax
