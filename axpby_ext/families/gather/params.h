// The names and parameters of the gather and scatter kernels. Their constants mean:
//   function  the flags below
//   domain    the Type of a scatter's sums: b8, u32, u64, f32 or c64
//   types     by slot (math/index.h); a scatter's output is in the cells' slot
//   accesses  the same
//   width     a field for each walk: kPickRun or 1
//   rank      a byte for each walk
#pragma once

#include "gpu/kernels/interface.h"
#include "math/index.h"

#define AX_IN_BOTH_WIDTHS(X, name) X(name##_32) X(name##_64)
#define AX_GATHER_KERNELS(X)           \
  AX_IN_BOTH_WIDTHS(X, gather_direct)  \
  AX_IN_BOTH_WIDTHS(X, gather_staged)  \
  AX_IN_BOTH_WIDTHS(X, scatter_direct) \
  AX_IN_BOTH_WIDTHS(X, scatter_staged) \
  AX_IN_BOTH_WIDTHS(X, scatter_rows)   \
  AX_IN_BOTH_WIDTHS(X, scatter_convert)

namespace ax {
namespace gpu {

AX_CONST uint32_t kClipsIndices = 1;
// The walk of picks goes in strips, and kColumnSlot tells where the last one ends.
AX_CONST uint32_t kWalksInStrips = 2;
// Several threadgroups share the picks of a tile.
AX_CONST uint32_t kSharesTiles = 4;

AX_CONST int kColumnSlot = 4;

AX_CONST int kPickWalk = 0;
AX_CONST int kCellWalk = 1;
AX_CONST int kIndexingRankBits = 8;

// The consecutive elements that a thread takes if it can, and the runs that it has in flight.
AX_CONST int kPickRun = 4;
AX_CONST int kPickRuns = 4;

// All the threadgroup memory that Metal has.
AX_CONST int kStageBytes = 32768;

// A scatter of whole rows gives this much of that to a band's sums, and the rest to its queue. This
// many threads take one row of the band, a run each.
AX_CONST int kBandBytes = 28672;
AX_CONST int kBandThreads = 32;

struct BandParams {
  Divisor strips;  // across a row
  Divisor bands;   // in a slab
  int32_t band_places;
  int32_t slab_rows;  // of picks
};

AX_FN constexpr int rank_in(uint32_t ranks, int walk) {
  return int(ranks >> (walk * kIndexingRankBits) & ((1u << kIndexingRankBits) - 1u));
}

struct IndexingParams {
  int64_t groups;
  int64_t length;
  int64_t stride;   // along a lane, of the table's slot in a direct gather and else of the cells'
  int64_t columns;  // that the strips cover
  uint32_t fill[2];

  // A staged kernel's threadgroup takes a tile of consecutive cells, and a share of the picks of
  // every slab that has some of them.
  int64_t tile_cells;
  Divisor slab_cells;
  int64_t slab_picks;
  Divisor shares;
  int64_t share_picks;

  BandParams rows;
  int64_t steps[2];  // of each walk
  // Those of the picks, then those of the cells.
  WalkDim dims[AX_IN_USE(rank_in(spec::rank, kPickWalk) + rank_in(spec::rank, kCellWalk),
                         2 * kWalkDims)];
};

}  // namespace gpu
}  // namespace ax
