// Queues a planned job on a CPU stream. The job's arrays are not kept: MLX holds a primitive's
// inputs and outputs until the stream has run it.
#pragma once

#include "layout/map.h"
#include "mlx/stream.h"

namespace ax::cpu {

void run(const MapJob& job, mx::Stream stream);

}  // namespace ax::cpu
