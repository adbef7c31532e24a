// A CPU has no launches to save, so each leaf is an ordinary job.
#include "families/tree/cpu.h"

#include "core/internals/arrays.h"
#include "families/map/cpu.h"
#include "families/reduce/cpu.h"

namespace ax::cpu {

void run(const MapBatch& batch, const Queue& queue) {
  for (const MapJob& job : batch.jobs) run(job, queue);
}

void run(const SquaresJob& job, const Queue& queue) {
  const mx::array partials =
      queue.scratch({static_cast<int>(job.leaves.size())}, job.result->dtype());
  for (size_t i = 0; i < job.leaves.size(); ++i) {
    const mx::array partial = internals::element_of(partials, static_cast<int64_t>(i));
    run(sum_of_squares(*job.leaves[i], partial), queue);
  }
  run(sum_of(partials, *job.result), queue);
}

}  // namespace ax::cpu
