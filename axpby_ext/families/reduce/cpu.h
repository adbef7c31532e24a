// Queues a planned reduction on a CPU stream.
#pragma once

#include "families/reduce/plan.h"
#include "runtime/cpu/queue.h"

namespace ax::cpu {

void run(const ReduceJob& job, const Queue& queue);

}  // namespace ax::cpu
