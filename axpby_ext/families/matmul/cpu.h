// A matmul on the CPU's threads: each gives tiles of it to the BLAS.
#pragma once

#include "families/matmul/plan.h"
#include "runtime/cpu/queue.h"

namespace ax::cpu {

void run(const MatmulJob& job, const Queue& queue);
void run(const GroupedJob& job, const Queue& queue);
void run(const RowSumJob& job, const Queue& queue);
void run(const InverseJob& job, const Queue& queue);

}  // namespace ax::cpu
