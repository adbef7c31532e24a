// Queues a gather or a scatter on a CPU stream.
#pragma once

#include "families/gather/plan.h"
#include "runtime/cpu/queue.h"

namespace ax::cpu {

void run(const GatherJob& job, const Queue& queue);

// Each cell's terms are added in the list's order, whatever the number of threads.
void run(const ScatterJob& job, const Queue& queue);

}  // namespace ax::cpu
