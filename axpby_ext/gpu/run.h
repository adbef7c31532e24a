// Launches the kernels of a planned job.
#pragma once

#include <optional>

#include "gpu/kernels/map_params.h"
#include "gpu/queue.h"
#include "layout/map.h"

namespace ax::gpu {

void run(const MapJob& job, const Queue& queue);

// All that a launch needs for a job whose operands are contiguous or have one value.
struct ContiguousMap {
  Specialisation specialisation;
  MapParams params;
  int64_t groups;
};

std::optional<ContiguousMap> plan_if_contiguous(const MapJob& job, const Queue& queue);

}  // namespace ax::gpu
