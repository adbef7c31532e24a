// The entry points of the reduce kernels. A dialect header must come first.
#pragma once

#include "families/reduce/kernels_terms.h"

using namespace ax::gpu;

#define AX_REDUCE_BUFFERS                                                              \
  AX_INPUT(a, 0), AX_INPUT(b, 1), AX_INPUT(c, 2), AX_INPUT(d, 3), AX_OUTPUT(first, 4), \
      AX_OUTPUT(second, 5), AX_OUTPUT(third, 6), AX_PARAMS(ReduceParams, 7)

#define AX_REDUCE_KERNEL(bits)                                                          \
  AX_KERNEL reduce_##bits(AX_REDUCE_BUFFERS) {                                          \
    AX_SHARED TeamScratch scratch;                                                      \
    reduce_terms<int##bits##_t>(ReduceInputs{{a, b, c, d}, {}},                         \
                                ReduceOutputs{{first, second, third}}, params, scratch, \
                                AX_POSITION);                                           \
  }

AX_REDUCE_KERNEL(32)
AX_REDUCE_KERNEL(64)

AX_KERNEL reduce_partials(AX_INPUT(partials, 0), AX_OUTPUT(first, 1), AX_OUTPUT(second, 2),
                          AX_OUTPUT(third, 3), AX_PARAMS(ReduceParams, 4)) {
  AX_SHARED TeamScratch scratch;
  reduce_states(partials, ReduceOutputs{{first, second, third}}, params, scratch, AX_POSITION);
}

AX_KERNEL reduce_fill(AX_OUTPUT(out, 0), AX_PARAMS(FillParams, 1)) {
  const Position at = AX_POSITION;
  const int64_t index = int64_t(at.group) * kThreads + at.member;
  if (index < params.words) store(out, ax::Type::u32, index, Bits{uint32_t(params.value), 0u});
}
