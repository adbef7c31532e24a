// The entry points, constants and parameters of the gather and scatter kernels. Buffers are
// described by their slots in math/index.h, and a scatter's output is in the cells' slot.
#pragma once

#include "families/constants.h"
#include "math/index.h"
#include "runtime/gpu/kernels/interface.h"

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

AX_DEFINE_CONSTANTS(AX_GATHER_CONSTANTS)

AX_CONST int kColumnSlot = 4;

AX_CONST int kPickWalk = 0;
AX_CONST int kCellWalk = 1;

// The consecutive elements that a thread takes if it can, and the runs that it has in flight.
AX_CONST int kPickRun = 4;
AX_CONST int kPickRuns = 4;

// The most threadgroup memory that a kernel takes: all that Metal allows one.
AX_CONST int kStageBytes = 32768;

// A scatter of whole rows gives this much of that to its queue, and the rest to a band's sums. This
// many threads take one row of the band, a run each.
AX_CONST int kQueueBytes = 4096;
AX_CONST int kBandThreads = 32;

struct BandParams {
  Divisor strips;  // across a row
  Divisor bands;   // in a slice
  int32_t band_places;
  int32_t slice_rows;  // of picks
};

struct IndexingParams {
  int64_t groups;
  int64_t length;
  int64_t stride;   // along a lane, of the table's slot in a direct gather and else of the cells'
  int64_t columns;  // that the strips cover
  uint32_t fill[2];

  // A staged kernel's threadgroup takes a tile of consecutive cells, and a share of the picks of
  // every slice that has some of them.
  int64_t tile_cells;
  Divisor slice_cells;
  int64_t slice_picks;
  Divisor shares;
  int64_t share_picks;

  BandParams rows;
  int64_t steps[2];  // of each walk
  // Those of the picks, then those of the cells.
  WalkDim dims[AX_IN_USE(spec::pick_rank() + spec::cell_rank(), 2 * kWalkDims)];
};

}  // namespace gpu
}  // namespace ax
