// How a reduction is cut up for vector lanes and threads. Everything that decides the order of the
// arithmetic depends on the arrays alone, so the number of threads cannot change a result's bits.
#pragma once

#include "families/reduce/plan.h"

namespace ax {

// The most lanes whose states a thread holds at once, and the most in a row of folded terms.
constexpr int64_t kMaxTileLanes = 4096;
constexpr int64_t kMaxFoldedLanes = 1024;

// Terms in a tile of short rows, which is transposed in the first-level cache.
constexpr int64_t kShortTileTerms = 4096;

// The shortest run of folded rows that is read as several streams. The processor's prefetcher would
// not pick up shorter ones in time.
constexpr int64_t kMinStreamedTerms = 8192;

struct Tiling {
  enum class Loop : uint8_t {
    columns,     // a lane for each result, along rows as they lie
    short_rows,  // the same, after transposing
    folded,      // `fold` rows of `columns` results side by side, merged at the end
  };
  Loop loop = Loop::columns;
  Dims walk;  // the order that terms are numbered in
  int64_t columns = 1;
  int64_t fold = 1;
  int64_t tile_results = 0;  // in a tile; no result depends on it
  int64_t parts = 1;         // of each result's terms, reduced apart and then merged in order
  int64_t part_terms = 0;
};

// `pack` is the number of lanes that kernels take at once.
Tiling choose_tiling(const ReduceJob& job, int64_t pack, int threads);

}  // namespace ax
