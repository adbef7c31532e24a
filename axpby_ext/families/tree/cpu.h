// Queues the jobs of trees on a CPU stream.
#pragma once

#include "families/tree/plan.h"
#include "runtime/cpu/queue.h"

namespace ax::cpu {

void run(const MapBatch& batch, const Queue& queue);

void run(const SquaresJob& job, const Queue& queue);

}  // namespace ax::cpu
