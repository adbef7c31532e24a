// Launches the kernels of a loss.
#pragma once

#include "gpu/queue.h"
#include "layout/loss.h"

namespace ax::gpu {

void run(const LossJob& job, const Queue& queue);

}  // namespace ax::gpu
