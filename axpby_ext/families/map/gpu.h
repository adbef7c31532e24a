// Launches the kernels of a planned job.
#pragma once

#include "gpu/kernels/map_params.h"
#include "gpu/queue.h"
#include "layout/map.h"

namespace ax::gpu {

void run(const MapJob& job, const Queue& queue);

struct MapPlan {
  Specialisation specialisation;
  MapParams params;
  int64_t groups;
  bool is_contiguous;  // then the above is all that a launch needs: no operand has offsets
};

// For a walk in the output's order.
MapPlan plan_in_order(const MapJob& job, const Queue& queue);

}  // namespace ax::gpu
