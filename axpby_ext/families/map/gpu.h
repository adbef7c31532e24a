// Launches the kernels of a planned elementwise op.
#pragma once

#include "families/map/params.h"
#include "families/map/plan.h"
#include "runtime/gpu/queue.h"

namespace ax::gpu {

AX_DECLARE_KERNELS(map, AX_MAP_KERNELS)
AX_DECLARE_CONSTANTS(MapConstants, BufferConstants, AX_MAP_CONSTANTS)

void run(const MapJob& job, const Queue& queue);

struct MapPlan {
  MapConstants constants;
  MapParams params;
  int64_t groups;
  bool is_contiguous;  // then the above is all that a launch needs: no operand has offsets
};

// For a walk in the output's order.
MapPlan plan_in_order(const MapJob& job, const Queue& queue);

}  // namespace ax::gpu
