// The entry points of the tree kernels. A dialect header must come first.
#pragma once

#include "families/map/kernels_runs.h"
#include "families/tree/params.h"
#include "math/reduce_sum.h"
#include "runtime/gpu/kernels/fold.h"

namespace ax {
namespace gpu {

// The kernels that take many contiguous arrays in one launch. A threadgroup works on one of them.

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

using namespace ax::gpu;

// kMapLeaves buffers, in these slots.
#define AX_LEAVES(KIND, x, s0, s1, s2, s3, s4, s5, s6, s7, s8)                                    \
  KIND(x##0, s0), KIND(x##1, s1), KIND(x##2, s2), KIND(x##3, s3), KIND(x##4, s4), KIND(x##5, s5), \
      KIND(x##6, s6), KIND(x##7, s7), KIND(x##8, s8)
#define AX_LEAF_NAMES(x) x##0, x##1, x##2, x##3, x##4, x##5, x##6, x##7, x##8

AX_KERNEL tree_map(AX_FOUR_BUFFERS(AX_INPUT, 0, 1, 2, 3), AX_FOUR_BUFFERS(AX_INPUT, 4, 5, 6, 7),
                   AX_FOUR_BUFFERS(AX_INPUT, 8, 9, 10, 11),
                   AX_FOUR_BUFFERS(AX_INPUT, 12, 13, 14, 15),
                   AX_FOUR_BUFFERS(AX_INPUT, 16, 17, 18, 19),
                   AX_FOUR_BUFFERS(AX_OUTPUT, 20, 21, 22, 23),
                   AX_FOUR_BUFFERS(AX_OUTPUT, 24, 25, 26, 27), AX_OUTPUT(b28, 28),
                   AX_OUTPUT(b29, 29), AX_PARAMS(TreeMapParams, 30)) {
  const TreeBuffers all = {
      {b0, b1, b2, b3, b4, b5, b6, b7, b8, b9, b10, b11, b12, b13, b14, b15, b16, b17, b18, b19},
      {b20, b21, b22, b23, b24, b25, b26, b27, b28, b29}};
  map_leaf(all, params, AX_POSITION);
}

AX_KERNEL tree_squares(AX_LEAVES(AX_INPUT, a, 0, 1, 2, 3, 4, 5, 6, 7, 8),
                       AX_LEAVES(AX_INPUT, b, 9, 10, 11, 12, 13, 14, 15, 16, 17),
                       AX_LEAVES(AX_INPUT, c, 18, 19, 20, 21, 22, 23, 24, 25, 26),
                       AX_OUTPUT(partials, 27), AX_PARAMS(TreeSquaresParams, 28)) {
  AX_SHARED FoldScratch<ax::math::KahanSum<float>> scratch;
  const int leaf = leaf_of<kSquaresLeaves>(params.first_group, AX_POSITION.group);
  const Input values = choose(leaf, AX_LEAF_NAMES(a), AX_LEAF_NAMES(b), AX_LEAF_NAMES(c));
  sum_squares(values, leaf, partials, params, scratch, AX_POSITION);
}
