// Where a thread stands in a reduction (see ReduceParams), and how its team's states come together
// and leave.
#pragma once

#include "families/reduce/kernels_atomics.h"
#include "families/reduce/kernels_state.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

// The results in a unit, for each of which a thread has a state.
AX_FN int unit_size() { return spec::along_rows() ? 1 : spec::width(); }

struct States {
  State of[kReduceRun];
};

struct ReduceOutputs {
  Output of[kMaxResults];
};

struct TeamScratch {
  uint32_t word[kSimdGroups][kSimdWidth * kReduceRun];
};

template <class Index>
struct Place {
  Index first_unit;  // of the threadgroup
  Index unit;        // may be past the last
  Index part;        // may be past the last
  int row;           // among the threads that share the unit
  int rows;
  int member;
};

template <class Index>
AX_FN Place<Index> place_of(AX_PARAM ReduceParams& p, Position at) {
  const Index part = divide(Index(at.group), p.tiles);
  const Index tile = Index(at.group) - part * Index(p.tiles.value);
  const int rows = 1 << (p.team_bits - p.across_bits);
  const int across = at.member & ((1 << p.across_bits) - 1);
  const Index first = tile * ((kThreads >> p.team_bits) << p.across_bits);
  return {first, first + ((at.member >> p.team_bits) << p.across_bits) + across,
          part,  (at.member >> p.across_bits) & (rows - 1),
          rows,  at.member};
}

// Sends on the states of `count` neighbouring results, from the one numbered `first` in the walk.
template <class Index>
AX_FN void deliver(States states, int count, Index first, Index part, ReduceOutputs out,
                   AX_PARAM ReduceParams& p) {
  const Destination destination = spec::destination();
  const int words = words_in(State{});
  if (destination == Destination::partials) {
    const int64_t results = p.units * unit_size();
    AX_UNROLL
    for (int i = 0; i < kReduceRun * kMaxStateFields; ++i) {
      const int k = i % kReduceRun;
      const int w = i / kReduceRun;
      if (k >= count || w >= words) continue;
      store(out.of[0], Type::u32, (w * p.parts + part) * results + first + k,
            Bits{states.of[k].word[w], 0u});
    }
    return;
  }
  const Index offset = offsets_at(p.dims, spec::rank(), first).of[kMaxOperands];
  const Index stride = Index(p.dims[0].stride[kMaxOperands]);
  Run<Bits, kReduceRun> runs[kMaxResults] = {};
  AX_UNROLL
  for (int k = 0; k < kReduceRun; ++k) {
    if (k >= count) continue;
    const math::Results<Bits> results = finish(states.of[k], p.divisor);
    AX_UNROLL
    for (int r = 0; r < kMaxResults; ++r) runs[r].at[k] = results.of[r];
  }
  const Type type = type_at(kResultSlot);
  AX_UNROLL
  for (int r = 0; r < kMaxResults; ++r) {
    if (r >= results_of(spec::reduction())) continue;
    if (count == kReduceRun && access_at(kResultSlot) == Access::vector) {
      store_vector(out.of[r], type, offset, runs[r]);
      continue;
    }
    AX_UNROLL
    for (int k = 0; k < kReduceRun; ++k) {
      if (k >= count) continue;
      if (destination == Destination::atomics) {
        combine_atomically(out.of[r], offset + k * stride, runs[r].at[k].low);
      } else {
        store(out.of[r], type, offset + k * stride, runs[r].at[k]);
      }
    }
  }
}

// The first `results` threads each get one result's state, from those that the SIMD groups hold. It
// passes through threadgroup memory a word at a time, to leave the rest of it to the cache.
AX_FN State fold_simd_groups(States states, int results, AX_GROUP TeamScratch& scratch,
                             int member) {
  const int first = member % kSimdWidth * unit_size();
  State parts[kSimdGroups] = {};
  AX_UNROLL
  for (int w = 0; w < kMaxStateFields; ++w) {
    if (w >= words_in(State{})) continue;
    if (w > 0) barrier();
    AX_UNROLL
    for (int k = 0; k < kReduceRun; ++k) {
      if (k >= unit_size() || first >= results) continue;
      scratch.word[member / kSimdWidth][first + k] = states.of[k].word[w];
    }
    barrier();
    AX_UNROLL
    for (int g = 0; g < kSimdGroups; ++g) {
      if (member < results) parts[g].word[w] = scratch.word[g][member];
    }
  }
  if (member >= results) return parts[0];
  return merge(merge(merge(parts[0], parts[1]), merge(parts[2], parts[3])),
               merge(merge(parts[4], parts[5]), merge(parts[6], parts[7])));
}

// Every thread of the threadgroup must call it.
template <class Index>
AX_FN void fold_and_deliver(States states, Place<Index> place, ReduceOutputs out,
                            AX_PARAM ReduceParams& p, AX_GROUP TeamScratch& scratch) {
  AX_NO_UNROLL
  for (int mask = 1 << p.across_bits; mask < kSimdWidth && mask < 1 << p.team_bits; mask *= 2) {
    AX_UNROLL
    for (int k = 0; k < kReduceRun; ++k) {
      if (k < unit_size()) states.of[k] = merge(states.of[k], shuffle(states.of[k], mask));
    }
  }
  const bool whole_group = spec::whole_group();
  Index first = place.unit * unit_size();
  bool holds = place.row == 0;
  if (whole_group) {
    const int results = unit_size() << p.across_bits;
    states.of[0] = fold_simd_groups(states, results, scratch, place.member);
    first = place.first_unit * unit_size() + place.member;
    holds = place.member < results;
  }
  if (holds && first < p.units * unit_size()) {
    deliver(states, whole_group ? 1 : unit_size(), first, place.part, out, p);
  }
}

}  // namespace gpu
}  // namespace ax
