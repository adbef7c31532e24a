// The thresholds by which loops and kernels are chosen. They are data so that tests can lower them
// and reach every path with small arrays.
#pragma once

#include <cstdint>

// X(name, default)
#define AX_LIMITS(X)                                                                             \
  /* Elements that repay waking one more CPU thread. */                                          \
  X(thread_grain, 1 << 16)                                                                       \
  /* A transposed input is read in tiles if both of the tile's axes are at least this long. */   \
  X(min_tile_side, 16)                                                                           \
  /* The largest offset that a GPU kernel holds in 32 bits, with room for a last tile. */        \
  X(max_offset_32, (1LL << 31) - (1 << 16))                                                      \
  /* Threadgroups in a row of the grid. Metal cuts a row of 2^32 threads short. */               \
  X(max_grid_width, 1 << 22)                                                                     \
  /* Bytes of a gathered or scattered array that a CPU thread works on at once, in its cache. */ \
  X(table_cache_bytes, 1 << 18)                                                                  \
  /* The same for a GPU threadgroup. All of Metal's threadgroup memory, and the most allowed. */ \
  X(table_stage_bytes, 1 << 15)                                                                  \
  /* The same for a whole GPU, in its last cache. */                                             \
  X(table_strip_bytes, 1 << 23)                                                                  \
  /* Threadgroups that a reduction aims for. More even out the load, but leave more to merge. */ \
  /* These are four for each of an H100's multiprocessors. */                                    \
  X(reduce_groups, 528)                                                                          \
  /* The fewest terms that repay a partial result: of a GPU thread, and of a lane on the CPU. */ \
  X(min_thread_terms, 32)                                                                        \
  X(min_lane_terms, 512)                                                                         \
  /* The fewest elements of a CPU reduction's task. Its results' last bits depend on it. */      \
  X(reduce_grain, 1 << 16)                                                                       \
  /* A GPU splits the rows of a loss until it has this many threadgroups... */                   \
  X(min_loss_groups, 512)                                                                        \
  /* ...but into no parts shorter than this. The CPU's parts are this long. */                   \
  X(min_loss_part, 1 << 14)

namespace ax {

struct Limits {
#define AX_FIELD(name, value) int64_t name = value;
  AX_LIMITS(AX_FIELD)
#undef AX_FIELD
};

// Changed only by tests, while nothing is being evaluated.
inline Limits limits;

}  // namespace ax
