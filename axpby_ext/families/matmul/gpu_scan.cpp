#include "families/matmul/gpu.h"

namespace ax::gpu {

void run(const ScanJob& job, const Queue& queue) {
  std::vector<mx::array> arrays;
  for (const mx::array& input : job.inputs) arrays.push_back(packed(input, queue));
  std::array<const mx::array*, ScanJob::added + 1> inputs{};
  for (size_t i = 0; i < arrays.size(); ++i) inputs.at(i) = &arrays[i];

  const mx::array& values = arrays[ScanJob::values];
  const mx::array& state = arrays[ScanJob::first];
  const ScanParams params = {static_cast<int64_t>(state.size()) / state.shape(-2) / state.shape(-1),
                             values.shape(0),
                             values.shape(-2),
                             state.shape(-2),
                             state.shape(-1),
                             arrays[ScanJob::decays].shape(-2) > 1 ? 1 : 0};
  MatmulConstants constants;
  constants.backward = inputs[ScanJob::added] != nullptr;
  queue.launch(matmul_kernels::matmul_scan, constants, inputs,
               std::array{job.outputs.data(), &job.outputs[1], &job.outputs[2]}, params,
               params.heads * ceil_div(params.columns, kScanColumns));
}

void run(const InverseJob& job, const Queue& queue) {
  const mx::array input = packed(*job.lower, queue);
  const mx::array& out = *job.out;
  const int size = out.shape(-1);
  const InverseParams params = {static_cast<int64_t>(out.size()) / size / size, size};
  queue.launch(matmul_kernels::matmul_invert_lower, MatmulConstants{}, std::array{&input},
               std::array{&out}, params, params.matrices);
}

}  // namespace ax::gpu
