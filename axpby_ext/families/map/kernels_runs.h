// The elementwise kernels. An output may be an input's buffer, so a thread loads all that it
// needs before it stores.
#pragma once

#include "families/map/kernels_apply.h"
#include "families/map/params.h"
#include "runtime/gpu/kernels/walk.h"

// Arguments of an entry point, each named after its slot.
#define AX_FOUR_BUFFERS(KIND, i, j, k, l) KIND(b##i, i), KIND(b##j, j), KIND(b##k, k), KIND(b##l, l)

namespace ax {
namespace gpu {

struct MapBuffers {
  Input in[kMaxInputs];
  Output out[kMaxOutputs];
};

template <int N>
struct InputRuns {
  Run<Bits, N> of[kInputs];
};

AX_FN int walk_slot(int input) {
  return int(of_slot(spec::walk_slots(), spec::more_walk_slots(), input));
}

template <int N, class Index>
AX_SWITCH Run<Bits, N> load_input(Input from, int input, Index offset, Index stride, int count) {
  const Type type = type_at(input);
  switch (access_at(input)) {
    case Access::uniform: return repeat<N>(load(from, type, 0));
    case Access::repeated: return repeat<N>(count > 0 ? load(from, type, offset) : Bits{0u, 0u});
    case Access::dense:
    case Access::vector:
    case Access::transposed_vector: return load_run<N>(from, type, true, offset, Index(1), count);
    default: return load_run<N>(from, type, false, offset, stride, count);
  }
}

template <int N, class Index>
AX_SWITCH Run<Bits, N> load_scattered(Input from, int input, AX_PARAM WalkDim* dims, int rank,
                                      Index index, int count) {
  Run<Bits, N> run;
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    const Offsets<Index> offsets = offsets_at(dims, rank, i < count ? index + i : Index(0));
    run.at[i] = load(from, type_at(input), offsets.of[walk_slot(input)]);
  }
  return run;
}

template <int N, class Index>
AX_SWITCH void store_output(Output to, int k, Index offset, int count, Run<Bits, N> run) {
  const int slot = kFirstOutput + k;
  store_run(to, type_at(slot), access_at(slot) == Access::vector, offset, count, run);
}

template <int N, class Index>
AX_FN void finish_run(const AX_THREAD MapBuffers& buffers, AX_PARAM float* numbers, int64_t period,
                      Index offset, int count, const AX_THREAD InputRuns<N>& in) {
  Run<Bits, N> out[kOutputs];
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    Arguments arguments;
    AX_UNROLL
    for (int input = 0; input < kInputs; ++input) {
      if (input >= spec::inputs()) break;
      arguments.at[input] = in.of[input].at[i];
    }
    const int64_t position = spec::wraps() ? (int64_t(offset) + i) % period : int64_t(offset) + i;
    const Results results = map_element(arguments, numbers, fold_position(position));
    AX_UNROLL
    for (int k = 0; k < kOutputs; ++k) out[k].at[i] = results.at[k];
  }
  AX_UNROLL
  for (int k = 0; k < kOutputs; ++k) {
    if (k >= spec::outputs()) break;
    store_output(buffers.out[k], k, offset, count, out[k]);
  }
}

// The inputs of `count` elements of the outputs from `index` on. With rank 0 there are no `dims`.
template <int N, class Index>
AX_FN void load_inputs(AX_THREAD InputRuns<N>& in, const AX_THREAD MapBuffers& buffers,
                       AX_PARAM WalkDim* dims, int rank, Index index, int count) {
  const Offsets<Index> first = offsets_at(dims, rank, count > 0 ? index : Index(0));
  AX_UNROLL
  for (int input = 0; input < kInputs; ++input) {
    if (input >= spec::inputs()) break;
    const Access access = access_at(input);
    const int slot = walk_slot(input);
    if (rank > 0 && access == Access::scattered) {
      in.of[input] = load_scattered<N>(buffers.in[input], input, dims, rank, index, count);
    } else {
      in.of[input] =
          load_input<N>(buffers.in[input], input, access == Access::dense ? index : first.of[slot],
                        rank > 0 ? Index(dims[0].stride[slot]) : Index(1), count);
    }
  }
}

// What a launch is to do, wherever its parameters keep it.
struct MapWork {
  int64_t size;
  int64_t period;
  AX_PARAM float* numbers;
  AX_PARAM WalkDim* dims;
  int rank;
};

// A threadgroup takes consecutive elements of the outputs.
template <int N, class Index>
AX_FN void map_runs(const AX_THREAD MapBuffers& buffers, MapWork work, Position at) {
  const int per_group = kThreads * spec::runs() * N;
  const int64_t start = int64_t(at.group) * per_group;
  const Index first = Index(start) + at.member * N;
  InputRuns<N> in[kMapRuns];
  if (spec::runs() == kMapRuns && start + per_group <= work.size) {
    AX_ONLY_IF(spec::runs() == kMapRuns) {
      AX_UNROLL
      for (int r = 0; r < kMapRuns; ++r)
        load_inputs(in[r], buffers, work.dims, work.rank, first + r * kThreads * N, N);
      AX_UNROLL
      for (int r = 0; r < kMapRuns; ++r)
        finish_run(buffers, work.numbers, work.period, first + r * kThreads * N, N, in[r]);
    }
  } else if (start < work.size) {
    AX_NO_UNROLL
    for (int r = 0; r < spec::runs(); ++r) {
      const Index index = first + r * kThreads * N;
      const int count = count_before(Index(work.size), index, N);
      if (count == 0) break;
      // With a branch for each input instead, each load would wait for the one before.
      if (count == N) {
        load_inputs(in[0], buffers, work.dims, work.rank, index, N);
      } else {
        load_inputs(in[0], buffers, work.dims, work.rank, index, count);
      }
      finish_run(buffers, work.numbers, work.period, index, count, in[0]);
    }
  }
}

template <class Index>
AX_FN void map_in_order(const AX_THREAD MapBuffers& buffers, MapWork work, Position at) {
  if (spec::width() == 8) {
    AX_ONLY_IF(spec::width() == 8) map_runs<8, Index>(buffers, work, at);
  } else {
    AX_ONLY_IF(spec::width() != 8) map_runs<4, Index>(buffers, work, at);
  }
}

}  // namespace gpu
}  // namespace ax
