// Queues a loss on a CPU stream.
#pragma once

#include "families/loss/plan.h"
#include "runtime/cpu/queue.h"

namespace ax::cpu {

void run(const LossJob& job, const Queue& queue);

}  // namespace ax::cpu
