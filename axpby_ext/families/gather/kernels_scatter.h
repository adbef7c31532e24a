// The scatter kernels. A sum takes one or two 32-bit words: half types are summed as float32, and
// narrow integers as 32-bit ones, whose low bits are the same.
#pragma once

#include "families/gather/kernels_take.h"
#include "runtime/gpu/kernels/atomics.h"

namespace ax {
namespace gpu {

struct ScatterBuffers {
  Readable table;
  Readable indices;
  Readable list;
  Output out;
};

AX_FN ScatterBuffers scatter_buffers(Input table, Input indices, Input list, Output out) {
  return {readable(table, kTableSlot), readable(indices, kIndexSlot), readable(list, kListSlot),
          out};
}

AX_FN int sum_bytes() { return size_of(spec::sum_type()) == 8 ? 8 : 4; }

template <class Word, class Index>
AX_FN void add_term(Word sums, Index cell, Bits term) {
  const Word sum = sum_bytes() == 8 ? sums + int64_t(cell) * 2 : sums + cell;
  switch (spec::sum_type()) {
    case Type::b8: atomic_or(sum, term.low); return;
    case Type::u32: atomic_add(sum, term.low); return;
    case Type::u64: return atomic_add_wide(sum, term);
    default:
      atomic_add_float(sum, math::from_bits(term.low));
      if (sum_bytes() == 8) atomic_add_float(sum + 1, math::from_bits(term.high));
  }
}

// Adds those of some picks that fall among `cells`, which `sums` holds.
template <class Word, class Index>
AX_FN void add_picks(ScatterBuffers buffers, AX_PARAM IndexingParams& p, Steps<Index> steps,
                     Word sums, Steps<Index> cells, Position at) {
  for (Index round = steps.begin; round < steps.end; round += round_of_walk(kPickWalk)) {
    const PickRound<Index> picks = load_indices(buffers.indices, p, round, steps.end, at);
    PickRun values[kPickRuns];
    AX_UNROLL
    for (int r = 0; r < kPickRuns; ++r) {
      values[r] =
          load_at(buffers.list, p, kPickWalk, kListSlot, picks.spot[r].offset.of[kListSlot]);
    }
    AX_UNROLL
    for (int r = 0; r < kPickRuns; ++r) {
      AX_UNROLL
      for (int i = 0; i < kPickRun; ++i) {
        if (i >= spec::pick_width()) continue;
        const Target<Index> to = target_of(p, kCellSlot, picks.spot[r], i, picks.index[r].at[i]);
        const Index cell = to.offset - cells.begin;
        if (picks.spot[r].live && to.inside && math::is_inside(cell, cells.end - cells.begin)) {
          add_term(sums, cell, as_term(values[r].at[i], type_at(kListSlot)));
        }
      }
    }
  }
}

template <class Index>
AX_FN void store_cells(Output out, Index cell, PickRun run) {
  store_run(out, type_at(kCellSlot), access_at(kCellSlot) == Access::vector, cell,
            spec::cell_width(), run);
}

// Makes sums of the table, or the output of the sums.
template <class Index>
AX_FN void scatter_convert(ScatterBuffers buffers, AX_PARAM IndexingParams& p, Position at) {
  const Steps<Index> steps = own_round<Index>(p, kCellWalk, at);
  Spot<Index> spots[kPickRuns];
  PickRun values[kPickRuns];
  AX_UNROLL
  for (int r = 0; r < kPickRuns; ++r) {
    spots[r] = spot_at(p, kCellWalk, steps.begin, steps.end, r, at);
    values[r] = load_at(buffers.table, p, kCellWalk, kTableSlot, spots[r].offset.of[kTableSlot]);
  }
  AX_UNROLL
  for (int r = 0; r < kPickRuns; ++r) {
    AX_UNROLL
    for (int i = 0; i < kPickRun; ++i) {
      values[r].at[i] = as_term(values[r].at[i], type_at(kTableSlot));
    }
    if (spots[r].live) store_cells(buffers.out, spots[r].step, values[r]);
  }
}

// Adds each pick to sums in device memory.
template <class Index>
AX_FN void scatter_direct(ScatterBuffers buffers, AX_PARAM IndexingParams& p, Position at) {
  add_picks(buffers, p, own_round<Index>(p, kPickWalk, at),
            reinterpret_cast<AX_DEVICE uint32_t*>(buffers.out),
            Steps<Index>{Index(0), Index(p.steps[kCellWalk])}, at);
}

template <class Index>
AX_FN void store_stage(Output out, Steps<Index> cells, Stage stage, Position at) {
  const int width = spec::cell_width();
  for (int first = at.member * width; first < cells.end - cells.begin; first += kThreads * width) {
    PickRun run;
    AX_UNROLL
    for (int i = 0; i < kPickRun; ++i) {
      run.at[i] = i < width ? staged(stage, sum_bytes(), first + i) : Bits{0u, 0u};
    }
    store_cells(out, cells.begin + first, run);
  }
}

// Sums a tile in threadgroup memory. If the threadgroup has it to itself, it goes from the table to
// the output in this one pass. If not, it starts empty and is added to sums in device memory.
template <class Index>
AX_FN void scatter_staged(ScatterBuffers buffers, AX_PARAM IndexingParams& p, Stage stage,
                          Position at) {
  if (int64_t(at.group) >= p.groups) return;
  const TileWork<Index> work = tile_work<Index>(p, at);
  const int count = int(work.cells.end - work.cells.begin);
  const uint32_t nothing = is_integer(spec::sum_type()) ? 0u : math::to_bits(-0.0f);
  if (spec::shares_tiles()) {
    for (int i = at.member; i < count; i += kThreads) {
      set_staged(stage, sum_bytes(), i, Bits{nothing, nothing});
    }
  } else {
    stage_cells(buffers.table, p, work.cells, stage, sum_bytes(), at);
  }
  barrier();
  add_picks(buffers, p, work.picks, reinterpret_cast<AX_GROUP uint32_t*>(stage), work.cells, at);
  barrier();
  if (!spec::shares_tiles()) return store_stage(buffers.out, work.cells, stage, at);
  for (int i = at.member; i < count; i += kThreads) {
    const Bits sum = staged(stage, sum_bytes(), i);
    if (sum.low == nothing && (sum_bytes() == 4 || sum.high == nothing)) continue;
    add_term(reinterpret_cast<AX_DEVICE uint32_t*>(buffers.out), work.cells.begin + i, sum);
  }
}

}  // namespace gpu
}  // namespace ax
