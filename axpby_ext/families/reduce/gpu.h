// Launches the kernels of a planned reduction.
#pragma once

#include "gpu/queue.h"
#include "layout/reduce.h"

namespace ax::gpu {

void run(const ReduceJob& job, const Queue& queue);

}  // namespace ax::gpu
