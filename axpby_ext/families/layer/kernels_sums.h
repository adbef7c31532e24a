// Sums along a row, over a team of threads; and sums down the columns, over a threadgroup's teams.
#pragma once

#include "families/layer/kernels_runs.h"
#include "runtime/gpu/kernels/fold.h"

namespace ax {
namespace gpu {

AX_FN bool is_backward() { return has_buffer(kCotangentSlot); }

struct Total {
  float value;
};

AX_FN Total merge(Total a, Total b) { return {a.value + b.value}; }

struct RowSums {
  math::NormSums<float> sums;
};

AX_FN RowSums merge(RowSums a, RowSums b) { return {math::merge(a.sums, b.sums)}; }

AX_FN int words_in(RowSums) {
  return (spec::norm() == Norm::layer ? 2 : 1) + (is_backward() ? 2 : 0);
}

struct LayerScratch {
  FoldScratch<Total> total;
  FoldScratch<RowSums> row;
  float columns[kLayerRun][kThreads];
};

// Every member gets the same bits. `thread_number` counts within the threadgroup.
template <class S>
AX_FN S fold_team(S state, AX_GROUP FoldScratch<S>& scratch, int thread_number) {
  if (spec::span() <= kSimdWidth) return fold_lanes(state, spec::span());
  share_simd_groups(fold_lanes(state, kSimdWidth), scratch, thread_number);
  const int groups = spec::span() / kSimdWidth;
  const int first = thread_number / spec::span() * groups;
  state = state_of_simd_group(scratch, first);
  for (int k = 1; k < groups; ++k) state = merge(state, state_of_simd_group(scratch, first + k));
  barrier();
  return state;
}

// Writes the sum of all teams' `values` to the threadgroup's row of partial sums, or adds it.
AX_SWITCH void sum_columns(Values values, Place place, Output partials, bool adds,
                           AX_GROUP LayerScratch& scratch, int thread_number) {
  const int teams = kThreads / spec::span();
  if (teams == 1) {
    AX_UNROLL
    for (int first = 0; first < kLayerRun; first += kLayerRun / 2) {
      if (first >= run_length()) continue;
      const Run<Bits, kLayerRun / 2> before =
          load_run<kLayerRun / 2>(partials, Type::f32, in_vectors(), place.column + first, 1,
                                  adds ? place.count - first : 0);
      AX_UNROLL
      for (int i = 0; i < kLayerRun / 2; ++i) {
        values.at[first + i] += math::from_bits(before.at[i].low);
      }
      store_part<kLayerRun / 2>(partials, Type::f32, place, values, first);
    }
    return;
  }
  AX_UNROLL
  for (int i = 0; i < kLayerRun; ++i) scratch.columns[i][thread_number] = values.at[i];
  barrier();
  const int member = thread_number % spec::span();
  for (int i = thread_number / spec::span(); i < place.count; i += teams) {
    float sum = 0.0f;
    for (int team = 0; team < teams; ++team)
      sum += scratch.columns[i][team * spec::span() + member];
    store(partials, Type::f32, place.column + i, bits_of(sum));
  }
  barrier();
}

}  // namespace gpu
}  // namespace ax
