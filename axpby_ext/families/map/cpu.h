// Queues a planned job on a CPU stream. The job's arrays are not kept: MLX holds a primitive's
// inputs and outputs until the stream has run it.
#pragma once

#include "layout/map.h"
#include "mlx/stream.h"

namespace ax::cpu {

// Its type lets a call of `run` find the overloads that other families declare in this namespace.
struct Queue {
  mx::Stream stream;
};

void run(const MapJob& job, const Queue& queue);

}  // namespace ax::cpu
