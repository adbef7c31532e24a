// Launches the kernel of a layer.
#pragma once

#include "families/layer/plan.h"
#include "runtime/gpu/queue.h"

namespace ax::gpu {

AX_DECLARE_KERNELS(layer, AX_LAYER_KERNELS)
AX_DECLARE_CONSTANTS(LayerConstants, BufferConstants, AX_LAYER_CONSTANTS)

void run(const LayerJob& job, const Queue& queue);

}  // namespace ax::gpu
