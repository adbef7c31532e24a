// The kernels that take many contiguous arrays in one launch. A threadgroup works on one of them.
#pragma once

#include "families/map/kernels_runs.h"
#include "families/tree/params.h"
#include "math/reduce_sum.h"
#include "runtime/gpu/kernels/fold.h"

namespace ax {
namespace gpu {

template <int N>
AX_FN int leaf_of(AX_PARAM uint32_t* first_group, uint32_t group) {
  int leaf = 0;
  AX_UNROLL
  for (int i = 1; i < N; ++i) leaf += group >= first_group[i] ? 1 : 0;
  return leaf;
}

template <class Pointer>
AX_FN Pointer choose(int, Pointer last) {
  return last;
}

// By comparisons: indexing an array of the pointers would put them in memory.
template <class Pointer, class... Others>
AX_FN Pointer choose(int leaf, Pointer first, Pointer second, Others... others) {
  const Pointer other = choose(leaf - 1, second, others...);
  return leaf == 0 ? first : other;
}

struct TreeBuffers {
  Input in[kTreeInputs];
  Output out[kTreeOutputs];
};

// The same, for the buffer at `place` among the `count` that each leaf has in turn.
template <int N, class Pointer>
AX_FN Pointer of_leaf(const AX_THREAD Pointer* all, int leaf, int count, int place) {
  Pointer chosen = all[place];
  AX_UNROLL
  for (int other = 1; other < kMapLeaves; ++other) {
    if (other * count + place >= N) break;
    chosen = leaf == other ? all[other * count + place] : chosen;
  }
  return chosen;
}

AX_FN void map_leaf(const AX_THREAD TreeBuffers& all, AX_PARAM TreeMapParams& p, Position at) {
  const int leaf = leaf_of<kMapLeaves>(p.first_group, at.group);
  MapBuffers buffers = {};
  AX_UNROLL
  for (int i = 0; i < kInputs; ++i) {
    if (i >= spec::inputs()) break;
    buffers.in[i] = i < spec::own() ? of_leaf<kTreeInputs>(all.in, leaf, spec::own(), i)
                                    : all.in[kTreeInputs - spec::inputs() + i];
  }
  AX_UNROLL
  for (int k = 0; k < kOutputs; ++k) {
    if (k >= spec::outputs()) break;
    buffers.out[k] = of_leaf<kTreeOutputs>(all.out, leaf, spec::outputs(), k);
  }
  const Position within = {at.group - p.first_group[leaf], at.member};
  map_in_order<int64_t>(buffers, MapWork{p.size[leaf], 0, p.numbers, nullptr, 0}, within);
}

// Of the elements before `end`, in R of this thread's runs.
template <int R>
AX_FN math::KahanSum<float> add_squares(math::KahanSum<float> sum, Input leaf, int first, int end) {
  Run<Bits, kSquaresRun> runs[R];
  AX_UNROLL
  for (int r = 0; r < R; ++r) {
    const int index = first + r * kThreads * kSquaresRun;
    const int count = R > 1 ? kSquaresRun : count_before(end, index, kSquaresRun);
    runs[r] = load_run<kSquaresRun>(leaf, type_at(0), true, index, 1, count);
  }
  AX_UNROLL
  for (int r = 0; r < R; ++r) {
    math::Terms<float> squares = {{}, kSquaresRun};
    AX_UNROLL
    for (int i = 0; i < kSquaresRun; ++i)
      squares.at[i] = math::square(to_float(runs[r].at[i], type_at(0)));
    sum = step(sum, squares);
  }
  return sum;
}

AX_FN void sum_squares(Input values, int leaf, Output partials, AX_PARAM TreeSquaresParams& p,
                       AX_GROUP FoldScratch<math::KahanSum<float>>& scratch, Position at) {
  const int64_t begin = int64_t(at.group - p.first_group[leaf]) * kSquaresPerGroup;
  const int end = count_before(int64_t(p.size[leaf]), begin, kSquaresPerGroup);
  if (end == 0) return;
  const Input from = values + begin * size_of(type_at(0));
  const int round = kThreads * kSquaresRun;
  math::KahanSum<float> sum = {0.0f, 0.0f};
  int done = 0;
  AX_NO_UNROLL
  for (; done + kSquaresRuns / 2 * round <= end; done += kSquaresRuns / 2 * round) {
    sum = add_squares<kSquaresRuns / 2>(sum, from, done + at.member * kSquaresRun, end);
  }
  AX_NO_UNROLL
  for (; done < end; done += round)
    sum = add_squares<1>(sum, from, done + at.member * kSquaresRun, end);
  sum = fold_threadgroup(sum, scratch, at.member);
  if (at.member == 0)
    store(partials, Type::f32, p.first_partial + at.group, bits_of(value_of(sum)));
}

}  // namespace gpu
}  // namespace ax
