// Launches the kernels of a planned job.
#pragma once

#include "gpu/queue.h"
#include "layout/map.h"

namespace ax::gpu {

void run(const MapJob& job, const Queue& queue);

}  // namespace ax::gpu
