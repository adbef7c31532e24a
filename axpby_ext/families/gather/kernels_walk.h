// How the threads of a gather or a scatter go through picks and cells.
#pragma once

#include "families/gather/params.h"
#include "runtime/gpu/kernels/memory.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

typedef Run<Bits, kPickRun> PickRun;

// Cells in threadgroup memory. Vectors are only its unit.
typedef AX_GROUP uint4* Stage;

AX_FN int width_of_walk(int walk) {
  return walk == kPickWalk ? spec::pick_width() : spec::cell_width();
}

AX_FN int rank_of_walk(int walk) {
  return walk == kPickWalk ? spec::pick_rank() : spec::cell_rank();
}

AX_FN AX_PARAM WalkDim* dims_of(AX_PARAM IndexingParams& p, int walk) {
  return p.dims + (walk == kCellWalk ? spec::pick_rank() : 0);
}

// The steps that a threadgroup takes at once.
AX_FN int round_of_walk(int walk) { return kThreads * kPickRuns * width_of_walk(walk); }

template <class Index>
struct Steps {
  Index begin;
  Index end;
};

// In a kernel whose threadgroups take one round each.
template <class Index>
AX_FN Steps<Index> own_round(AX_PARAM IndexingParams& p, int walk, Position at) {
  const int64_t begin = int64_t(at.group) * round_of_walk(walk);
  if (begin >= p.steps[walk]) return {Index(0), Index(0)};
  return {Index(begin), Index(begin) + count_before(p.steps[walk], begin, round_of_walk(walk))};
}

// A run of consecutive steps. One past the end is not live but stands on the walk's first step, so
// that loads need no branch.
template <class Index>
struct Spot {
  bool live;
  Index step;
  Offsets<Index> offset;
};

template <class Index>
AX_FN Spot<Index> spot_at(AX_PARAM IndexingParams& p, int walk, Index round, Index end, int run,
                          Position at) {
  const Index step = round + (run * kThreads + at.member) * width_of_walk(walk);
  const bool live = step < end;
  const Offsets<Index> offset =
      offsets_at(dims_of(p, walk), rank_of_walk(walk), live ? step : Index(0));
  if (spec::in_strips() && offset.of[kColumnSlot] >= Index(p.columns)) {
    return {false, step, Offsets<Index>{}};
  }
  return {live, step, offset};
}

// An input. If it is one element throughout, that is read here, once: on CUDA, MLX keeps scalars in
// the host's memory. As a number it is zero.
struct Readable {
  Input data;
  Bits only;
};

AX_FN Readable readable(Input from, int slot) {
  return {from, access_at(slot) == Access::uniform ? load(from, type_at(slot), 0) : Bits{0u, 0u}};
}

template <class Index>
AX_FN PickRun load_at(Readable from, AX_PARAM IndexingParams& p, int walk, int slot, Index offset) {
  if (access_at(slot) <= Access::uniform) return repeat<kPickRun>(from.only);
  if (access_at(slot) == Access::repeated) {
    return repeat<kPickRun>(load(from.data, type_at(slot), offset));
  }
  return load_run<kPickRun>(from.data, type_at(slot), access_at(slot) == Access::vector, offset,
                            Index(dims_of(p, walk)[0].stride[slot]), width_of_walk(walk));
}

// An index too large for the type becomes one that is still beyond the axis.
AX_FN int64_t widen_index(Bits bits, int64_t /*type*/) {
  const int64_t index = to_integer(bits, type_at(kIndexSlot));
  return type_at(kIndexSlot) == Type::u64 && index < 0 ? int64_t(~uint64_t(0) >> 1) : index;
}

AX_FN int32_t widen_index(Bits bits, int32_t /*type*/) {
  const Type type = type_at(kIndexSlot);
  const int32_t low = int32_t(to_integer(bits, type));
  const uint32_t sign = is_signed_integer(type) ? uint32_t(low >> 31) : 0u;
  const bool fits = (size_of(type) < 8 || bits.high == sign) && (low >= 0 || sign != 0u);
  return fits ? low : type == Type::i64 && int32_t(bits.high) < 0 ? -0x7fffffff : 0x7fffffff;
}

template <class Index>
AX_FN Index place_at(AX_PARAM IndexingParams& p, Bits index) {
  return math::place_of(widen_index(index, Index(0)), Index(p.length), spec::clip());
}

template <class Index>
struct Target {
  bool inside;
  Index offset;  // of the lane's start if not
};

// Where element `i` of a run of picks leads, in `slot`.
template <class Index>
AX_FN Target<Index> target_of(AX_PARAM IndexingParams& p, int slot, Spot<Index> spot, int i,
                              Bits index) {
  const Index place = place_at<Index>(p, index);
  const bool inside = math::is_inside(place, Index(p.length));
  const Index lane = spot.offset.of[slot] + i * Index(dims_of(p, kPickWalk)[0].stride[slot]);
  return {inside, lane + (inside ? place : Index(0)) * Index(p.stride)};
}

template <class Index>
struct TileWork {
  Steps<Index> cells;
  Steps<Index> picks;
};

template <class Index>
AX_FN TileWork<Index> tile_work(AX_PARAM IndexingParams& p, Position at) {
  const Index tile = divide(Index(at.group), p.shares);
  const Index share = Index(at.group) - tile * Index(p.shares.value);
  const Index first = tile * Index(p.tile_cells);
  const Index end = first + count_before(Index(p.steps[kCellWalk]), first, int(p.tile_cells));
  Steps<Index> picks = {divide(first, p.slice_cells) * Index(p.slice_picks),
                        (divide(end - 1, p.slice_cells) + 1) * Index(p.slice_picks)};
  if (spec::shares_tiles()) {
    picks.begin += share * Index(p.share_picks);
    picks.end = picks.begin + count_before(picks.end, picks.begin, int(p.share_picks));
  }
  return {{first, end}, picks};
}

AX_FN Bits staged(Stage stage, int size, int index) {
  if (size == 1) return {reinterpret_cast<AX_GROUP uint8_t*>(stage)[index], 0u};
  if (size == 2) return {reinterpret_cast<AX_GROUP uint16_t*>(stage)[index], 0u};
  if (size == 4) return {reinterpret_cast<AX_GROUP uint32_t*>(stage)[index], 0u};
  const uint2 words = reinterpret_cast<AX_GROUP uint2*>(stage)[index];
  return {words.x, words.y};
}

AX_FN void set_staged(Stage stage, int size, int index, Bits x) {
  if (size == 1) reinterpret_cast<AX_GROUP uint8_t*>(stage)[index] = uint8_t(x.low);
  if (size == 2) reinterpret_cast<AX_GROUP uint16_t*>(stage)[index] = uint16_t(x.low);
  if (size == 4) reinterpret_cast<AX_GROUP uint32_t*>(stage)[index] = x.low;
  if (size == 8) reinterpret_cast<AX_GROUP uint2*>(stage)[index] = uint2{x.low, x.high};
}

// An element as a term of a scatter's sums. A gather's stay as they are.
AX_FN Bits as_term(Bits x, Type type) {
  if (spec::sum_type() == Type::f32) return bits_of(to_float(x, type));
  return spec::sum_type() == Type::c64 ? bits_of(to_complex(x, type)) : x;
}

// Copies cells of the table to the stage, where each takes `size` bytes.
template <class Index>
AX_FN void stage_cells(Readable table, AX_PARAM IndexingParams& p, Steps<Index> cells, Stage stage,
                       int size, Position at) {
  const int width = spec::cell_width();
  const int count = int(cells.end - cells.begin);
  for (int round = 0; round < count; round += round_of_walk(kCellWalk)) {
    PickRun values[kPickRuns];
    AX_UNROLL
    for (int r = 0; r < kPickRuns; ++r) {
      const Spot<Index> spot = spot_at(p, kCellWalk, cells.begin + round, cells.end, r, at);
      values[r] = load_at(table, p, kCellWalk, kTableSlot, spot.offset.of[kTableSlot]);
    }
    AX_UNROLL
    for (int r = 0; r < kPickRuns; ++r) {
      const int first = round + (r * kThreads + at.member) * width;
      if (first >= count) continue;
      AX_UNROLL
      for (int i = 0; i < kPickRun; ++i) {
        if (i >= width) continue;
        set_staged(stage, size, first + i, as_term(values[r].at[i], type_at(kTableSlot)));
      }
    }
  }
}

}  // namespace gpu
}  // namespace ax
