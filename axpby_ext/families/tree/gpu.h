// Launches the kernels of trees: many leaves to a launch.
#pragma once

#include "families/map/gpu.h"
#include "families/tree/params.h"
#include "families/tree/plan.h"
#include "runtime/gpu/queue.h"

namespace ax::gpu {

AX_DECLARE_KERNELS(tree, AX_TREE_KERNELS)
AX_DECLARE_CONSTANTS(TreeConstants, MapConstants, AX_TREE_CONSTANTS)

void run(const MapBatch& batch, const Queue& queue);

void run(const SquaresJob& job, const Queue& queue);

}  // namespace ax::gpu
