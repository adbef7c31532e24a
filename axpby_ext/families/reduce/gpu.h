// Launches the kernels of a planned reduction.
#pragma once

#include "families/map/gpu.h"
#include "families/reduce/params.h"
#include "families/reduce/plan.h"
#include "runtime/gpu/queue.h"

namespace ax::gpu {

AX_DECLARE_KERNELS(reduce, AX_REDUCE_KERNELS)
AX_DECLARE_CONSTANTS(ReduceConstants, MapConstants, AX_REDUCE_CONSTANTS)

void run(const ReduceJob& job, const Queue& queue);

}  // namespace ax::gpu
