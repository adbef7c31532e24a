// Queues the jobs of trees on a CPU stream.
#pragma once

#include "cpu/run.h"
#include "layout/tree.h"

namespace ax::cpu {

void run(const MapBatch& batch, const Queue& queue);

void run(const SquaresJob& job, const Queue& queue);

}  // namespace ax::cpu
