// A CPU has no launches to save, so each leaf is an ordinary job.
#include "cpu/tree.h"

#include "cpu/memory.h"
#include "cpu/reduce.h"
#include "mlx/backend/cpu/encoder.h"

namespace ax::cpu {

void run(const MapBatch& batch, const Queue& queue) {
  for (const MapJob& job : batch.jobs) run(job, queue);
}

void run(const SquaresJob& job, const Queue& queue) {
  mx::array partials({static_cast<int>(job.leaves.size())}, job.result->dtype(), nullptr, {});
  partials.set_data(allocate(partials.nbytes()));
  for (size_t i = 0; i < job.leaves.size(); ++i) {
    const mx::array partial = element_of(partials, static_cast<int64_t>(i));
    run(sum_of_squares(*job.leaves[i], partial), queue);
  }
  run(sum_of(partials, *job.result), queue);
  mx::cpu::get_command_encoder(queue.stream).add_temporary(partials);
}

}  // namespace ax::cpu
