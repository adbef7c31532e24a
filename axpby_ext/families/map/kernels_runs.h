// The elementwise kernels. The output may be an operand's buffer, so a thread loads all that it
// needs before it stores.
#pragma once

#include "families/map/kernels_apply.h"
#include "families/map/params.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

struct MapBuffers {
  Input operand[kMaxOperands];
  Output out;
};

template <int N>
struct OperandRuns {
  Run<Bits, N> of[kMaxOperands];
};

template <int N, class Index>
AX_FN Run<Bits, N> load_operand(MapBuffers buffers, AX_PARAM MapParams& p, int slot, Index offset,
                                Index stride, int count) {
  const Input from = buffers.operand[slot];
  const Type type = type_at(slot);
  switch (access_at(slot)) {
    case Access::number: return repeat<N>(bits_of(p.numbers[slot]));
    case Access::uniform: return repeat<N>(load(from, type, 0));
    case Access::repeated: return repeat<N>(count > 0 ? load(from, type, offset) : Bits{0u, 0u});
    case Access::dense:
    case Access::vector:
    case Access::transposed_vector: return load_run<N>(from, type, true, offset, Index(1), count);
    default: return load_run<N>(from, type, false, offset, stride, count);
  }
}

template <int N, class Index>
AX_FN void finish_run(Output out, Index offset, int count, OperandRuns<N> in) {
  Run<Bits, N> result;
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    result.at[i] = map_element(in.of[0].at[i], in.of[1].at[i], in.of[2].at[i], in.of[3].at[i]);
  }
  store_run(out, type_at(kMaxOperands), access_at(kMaxOperands) == Access::vector, offset, count,
            result);
}

// The operands of `count` elements of the output from `index` on. With rank 0 there are no `dims`.
template <int N, class Index>
AX_FN OperandRuns<N> load_operands(MapBuffers buffers, AX_PARAM MapParams& p,
                                   AX_PARAM WalkDim* dims, int rank, Index index, int count) {
  const Offsets<Index> first = offsets_at(dims, rank, count > 0 ? index : Index(0));
  OperandRuns<N> in;
  AX_UNROLL
  for (int slot = 0; slot < kMaxOperands; ++slot) {
    const Access access = access_at(slot);
    if (rank > 0 && access == Access::scattered) {
      AX_UNROLL
      for (int i = 0; i < N; ++i) {
        const Index offset = offsets_at(dims, rank, i < count ? index + i : Index(0)).of[slot];
        in.of[slot].at[i] = load(buffers.operand[slot], type_at(slot), offset);
      }
    } else {
      in.of[slot] =
          load_operand<N>(buffers, p, slot, access == Access::dense ? index : first.of[slot],
                          rank > 0 ? Index(dims[0].stride[slot]) : Index(1), count);
    }
  }
  return in;
}

// A threadgroup takes consecutive elements of the output.
template <int N, class Index>
AX_FN void map_runs(MapBuffers buffers, AX_PARAM MapParams& p, AX_PARAM WalkDim* dims, int rank,
                    Position at) {
  const int per_group = kThreads * kMapRuns * N;
  const int64_t start = int64_t(at.group) * per_group;
  const Index first = Index(start) + at.member * N;
  if (start + per_group <= p.size) {
    OperandRuns<N> in[kMapRuns];
    AX_UNROLL
    for (int r = 0; r < kMapRuns; ++r) {
      in[r] = load_operands<N>(buffers, p, dims, rank, first + r * kThreads * N, N);
    }
    AX_UNROLL
    for (int r = 0; r < kMapRuns; ++r) finish_run(buffers.out, first + r * kThreads * N, N, in[r]);
  } else if (start < p.size) {
    AX_NO_UNROLL
    for (Index index = first; index < Index(p.size); index += kThreads * N) {
      const int count = count_before(Index(p.size), index, N);
      finish_run(buffers.out, index, count, load_operands<N>(buffers, p, dims, rank, index, count));
    }
  }
}

template <class Index>
AX_FN void map_in_order(MapBuffers buffers, AX_PARAM MapParams& p, AX_PARAM WalkDim* dims, int rank,
                        Position at) {
  if (spec::width() == 8) {
    map_runs<8, Index>(buffers, p, dims, rank, at);
  } else {
    map_runs<4, Index>(buffers, p, dims, rank, at);
  }
}

}  // namespace gpu
}  // namespace ax
