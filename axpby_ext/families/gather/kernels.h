// The entry points of the gather and scatter kernels. A dialect header must come first.
#pragma once

#include "families/gather/kernels_scatter.h"
#include "families/gather/kernels_scatter_rows.h"
#include "families/gather/kernels_take.h"

using namespace ax::gpu;

#define AX_GATHER_ARGUMENTS \
  AX_INPUT(table, 0), AX_INPUT(indices, 1), AX_OUTPUT(list, 2), AX_PARAMS(IndexingParams, 3)
#define AX_SCATTER_ARGUMENTS                                                      \
  AX_INPUT(table, 0), AX_INPUT(indices, 1), AX_INPUT(list, 2), AX_OUTPUT(out, 3), \
      AX_PARAMS(IndexingParams, 4)

#define AX_GATHER_BUFFERS gather_buffers(table, indices, list)
#define AX_SCATTER_BUFFERS scatter_buffers(table, indices, list, out)

#define AX_INDEXING_KERNELS(bits)                                                                \
  AX_KERNEL gather_direct_##bits(AX_GATHER_ARGUMENTS) {                                          \
    gather_direct<int##bits##_t>(AX_GATHER_BUFFERS, params, AX_POSITION);                        \
  }                                                                                              \
  AX_KERNEL gather_staged_##bits(AX_GATHER_ARGUMENTS AX_GROUP_ARRAY_PARAMETER(uint4, stage)) {   \
    AX_GROUP_ARRAY(uint4, stage, kStageBytes);                                                   \
    gather_staged<int##bits##_t>(AX_GATHER_BUFFERS, params, stage, AX_POSITION);                 \
  }                                                                                              \
  AX_KERNEL scatter_direct_##bits(AX_SCATTER_ARGUMENTS) {                                        \
    scatter_direct<int##bits##_t>(AX_SCATTER_BUFFERS, params, AX_POSITION);                      \
  }                                                                                              \
  AX_KERNEL scatter_staged_##bits(AX_SCATTER_ARGUMENTS AX_GROUP_ARRAY_PARAMETER(uint4, stage)) { \
    AX_GROUP_ARRAY(uint4, stage, kStageBytes);                                                   \
    scatter_staged<int##bits##_t>(AX_SCATTER_BUFFERS, params, stage, AX_POSITION);               \
  }                                                                                              \
  AX_KERNEL scatter_rows_##bits(AX_SCATTER_ARGUMENTS AX_GROUP_ARRAY_PARAMETER(uint4, sums)) {    \
    AX_GROUP_ARRAY(uint4, sums, kStageBytes - kQueueBytes);                                      \
    AX_SHARED RowQueue queue;                                                                    \
    scatter_rows<int##bits##_t>(AX_SCATTER_BUFFERS, params, sums, queue, AX_POSITION);           \
  }                                                                                              \
  AX_KERNEL scatter_convert_##bits(AX_SCATTER_ARGUMENTS) {                                       \
    scatter_convert<int##bits##_t>(AX_SCATTER_BUFFERS, params, AX_POSITION);                     \
  }

AX_INDEXING_KERNELS(32)
AX_INDEXING_KERNELS(64)
