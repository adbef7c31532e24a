// Launches the kernels of a gather or a scatter.
#pragma once

#include "families/gather/params.h"
#include "families/gather/plan.h"
#include "runtime/gpu/queue.h"

namespace ax::gpu {

AX_DECLARE_KERNELS(gather, AX_GATHER_KERNELS)
AX_DECLARE_CONSTANTS(GatherConstants, BufferConstants, AX_GATHER_CONSTANTS)

void run(const GatherJob& job, const Queue& queue);

void run(const ScatterJob& job, const Queue& queue);

}  // namespace ax::gpu
