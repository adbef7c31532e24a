// Launches the kernels of trees: many leaves to a launch.
#pragma once

#include "gpu/queue.h"
#include "layout/tree.h"

namespace ax::gpu {

void run(const MapBatch& batch, const Queue& queue);

void run(const SquaresJob& job, const Queue& queue);

}  // namespace ax::gpu
