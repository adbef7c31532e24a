// Launches the kernels of a loss.
#pragma once

#include "families/loss/params.h"
#include "families/loss/plan.h"
#include "runtime/gpu/queue.h"

namespace ax::gpu {

AX_DECLARE_KERNELS(loss, AX_LOSS_KERNELS)
AX_DECLARE_CONSTANTS(LossConstants, BufferConstants, AX_LOSS_CONSTANTS)

void run(const LossJob& job, const Queue& queue);

}  // namespace ax::gpu
