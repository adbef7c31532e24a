// The gather kernels. They know only the size of an element. The list may be the indices' buffer,
// so a thread loads its indices before it stores.
#pragma once

#include "families/gather/kernels_walk.h"

namespace ax {
namespace gpu {

struct GatherBuffers {
  Readable table;
  Readable indices;
  Output list;
};

AX_FN GatherBuffers gather_buffers(Input table, Input indices, Output list) {
  return {readable(table, kTableSlot), readable(indices, kIndexSlot), list};
}

template <class Index>
struct PickRound {
  Spot<Index> spot[kPickRuns];
  PickRun index[kPickRuns];
};

template <class Index>
AX_FN PickRound<Index> load_indices(Readable indices, AX_PARAM IndexingParams& p, Index round,
                                    Index end, Position at) {
  PickRound<Index> picks;
  AX_UNROLL
  for (int r = 0; r < kPickRuns; ++r) {
    picks.spot[r] = spot_at(p, kPickWalk, round, end, r, at);
    picks.index[r] =
        load_at(indices, p, kPickWalk, kIndexSlot, picks.spot[r].offset.of[kIndexSlot]);
  }
  return picks;
}

AX_FN Bits fill_bits(AX_PARAM IndexingParams& p) { return {p.fill[0], p.fill[1]}; }

template <class Index>
AX_FN void store_picks(Output list, Spot<Index> spot, PickRun run) {
  if (!spot.live) return;
  store_run(list, type_at(kListSlot), access_at(kListSlot) == Access::vector,
            spot.offset.of[kListSlot], spec::pick_width(), run);
}

// An index out of range reads the start of its lane, so that no load waits behind a branch.
template <class Index>
AX_FN PickRun read_picks(Input table, AX_PARAM IndexingParams& p, Spot<Index> spot, PickRun index) {
  const Type type = type_at(kTableSlot);
  PickRun run = repeat<kPickRun>(fill_bits(p));
  if (access_at(kTableSlot) == Access::number) return run;  // the table is empty
  // There is a walk of cells only if no one stride goes along a lane.
  const int rank = spec::cell_rank();
  const bool whole_row = access_at(kTableSlot) == Access::vector;
  if (whole_row) {
    run = load_vector<kPickRun>(table, type, target_of(p, kTableSlot, spot, 0, index.at[0]).offset);
  }
  AX_UNROLL
  for (int i = 0; i < kPickRun; ++i) {
    if (i >= spec::pick_width()) continue;
    const Target<Index> to = target_of(p, rank > 0 ? kCellSlot : kTableSlot, spot, i, index.at[i]);
    const Index offset =
        rank > 0 ? offsets_at(dims_of(p, kCellWalk), rank, to.offset).of[kTableSlot] : to.offset;
    if (!whole_row) run.at[i] = load(table, type, offset);
    if (!to.inside) run.at[i] = fill_bits(p);
  }
  return run;
}

// Reads each pick from device memory.
template <class Index>
AX_FN void gather_direct(GatherBuffers buffers, AX_PARAM IndexingParams& p, Position at) {
  const Steps<Index> steps = own_round<Index>(p, kPickWalk, at);
  const PickRound<Index> picks = load_indices(buffers.indices, p, steps.begin, steps.end, at);
  PickRun values[kPickRuns];
  AX_UNROLL
  for (int r = 0; r < kPickRuns; ++r) {
    values[r] = read_picks(buffers.table.data, p, picks.spot[r], picks.index[r]);
  }
  AX_UNROLL
  for (int r = 0; r < kPickRuns; ++r) store_picks(buffers.list, picks.spot[r], values[r]);
}

// Copies whole slices to threadgroup memory, which takes scattered reads at many times the rate.
template <class Index>
AX_FN void gather_staged(GatherBuffers buffers, AX_PARAM IndexingParams& p, Stage stage,
                         Position at) {
  if (int64_t(at.group) >= p.groups) return;
  const int size = size_of(type_at(kTableSlot));
  const TileWork<Index> work = tile_work<Index>(p, at);
  stage_cells(buffers.table, p, work.cells, stage, size, at);
  barrier();
  for (Index round = work.picks.begin; round < work.picks.end; round += round_of_walk(kPickWalk)) {
    const PickRound<Index> picks = load_indices(buffers.indices, p, round, work.picks.end, at);
    AX_UNROLL
    for (int r = 0; r < kPickRuns; ++r) {
      PickRun run = repeat<kPickRun>(fill_bits(p));
      AX_UNROLL
      for (int i = 0; i < kPickRun; ++i) {
        if (i >= spec::pick_width()) continue;
        const Target<Index> to = target_of(p, kCellSlot, picks.spot[r], i, picks.index[r].at[i]);
        if (picks.spot[r].live && to.inside) {
          run.at[i] = staged(stage, size, int(to.offset - work.cells.begin));
        }
      }
      store_picks(buffers.list, picks.spot[r], run);
    }
  }
}

}  // namespace gpu
}  // namespace ax
