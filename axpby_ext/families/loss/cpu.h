// Queues a loss on a CPU stream.
#pragma once

#include "cpu/run.h"
#include "layout/loss.h"

namespace ax::cpu {

void run(const LossJob& job, const Queue& queue);

}  // namespace ax::cpu
