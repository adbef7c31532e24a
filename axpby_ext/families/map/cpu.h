// Queues a planned elementwise op on a CPU stream.
#pragma once

#include "families/map/plan.h"
#include "runtime/cpu/queue.h"

namespace ax::cpu {

void run(const MapJob& job, const Queue& queue);

}  // namespace ax::cpu
