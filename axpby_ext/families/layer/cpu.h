// Runs a layer on the CPU.
#pragma once

#include "families/layer/plan.h"
#include "runtime/cpu/queue.h"

namespace ax::cpu {

void run(const LayerJob& job, const Queue& queue);

}  // namespace ax::cpu
