// Queues a planned reduction on a CPU stream.
#pragma once

#include "cpu/run.h"
#include "layout/reduce.h"

namespace ax::cpu {

void run(const ReduceJob& job, const Queue& queue);

}  // namespace ax::cpu
