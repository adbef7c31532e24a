// Launches the kernels of a gather or a scatter.
#pragma once

#include "gpu/queue.h"
#include "layout/gather.h"

namespace ax::gpu {

void run(const GatherJob& job, const Queue& queue);

void run(const ScatterJob& job, const Queue& queue);

}  // namespace ax::gpu
