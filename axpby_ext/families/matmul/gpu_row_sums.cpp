#include "core/limits.h"
#include "families/matmul/gpu.h"

namespace ax::gpu {

void run(const RowSumJob& job, const Queue& queue) {
  const mx::array& table = *job.table;
  const mx::array& places = *job.places;
  const int width = table.shape(1);
  const int64_t runs_in_row = ceil_div(width, kSumRun);
  const RowSumParams params = {places.shape(0) * runs_in_row,
                               {table.strides(0), table.strides(1)},
                               {places.strides(0), places.strides(1)},
                               divisor(runs_in_row),
                               static_cast<uint32_t>(table.shape(0)),
                               width,
                               places.shape(1)};
  const bool has_vectors = table.strides(1) == 1 && width % kSumRun == 0 &&
                           table.strides(0) % kSumRun == 0 && queue.is_aligned(table, kSumRun);
  MatmulConstants constants;
  constants.describe_buffer(0, type_of(table), has_vectors ? Access::dense : Access::strided);
  constants.wide = params.runs > limits::max_offset_32;
  queue.launch(matmul_kernels::matmul_sum_rows, constants, std::array{&table, &places},
               std::array{job.out}, params, ceil_div(params.runs, kThreads));
}

}  // namespace ax::gpu
