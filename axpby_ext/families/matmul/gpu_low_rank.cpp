#include "families/matmul/gpu.h"

namespace ax::gpu {
namespace {

// A job as its kernels read it.
struct Operands {
  Operands(const LowRankJob& job, const Queue& queue)
      : x(packed(*job.x, queue)),
        y(packed(*job.y, queue)),
        a(packed(*job.a, queue)),
        b(packed(*job.b, queue)),
        params{static_cast<int32_t>(x.size() / x.shape(-1)), a.shape(0), b.shape(1), b.shape(0),
               static_cast<float>(job.scale)} {
    constants.describe_buffer(kXBuffer, type_of(x), Access::dense);
    constants.describe_buffer(kYBuffer, type_of(y), Access::dense);
    constants.describe_buffer(kFactorBuffer, type_of(a), Access::dense);
  }

  [[nodiscard]] int64_t groups_of_rows() const { return ceil_div(params.rows, kLowRankGroupRows); }

  const mx::array x;
  const mx::array y;
  const mx::array a;
  const mx::array b;
  const LowRankParams params;
  MatmulConstants constants;
};

}  // namespace

void run(const LowRankJob& job, const mx::array& out, const Queue& queue) {
  const Operands in(job, queue);
  queue.launch(matmul_kernels::matmul_low_rank, in.constants,
               std::array{&in.x, &in.y, &in.a, &in.b}, std::array{&out}, in.params,
               in.groups_of_rows());
}

void run_backward(const LowRankJob& job, std::span<const mx::array> gradients, const Queue& queue) {
  Operands in(job, queue);
  const LowRankParams& params = in.params;
  const mx::array narrow = queue.scratch({2, params.rows, params.rank}, mx::float32);
  const mx::array* of_x = gradients.size() > 2 ? &gradients[2] : nullptr;
  MatmulConstants of_rows = in.constants;
  of_rows.of_x = of_x != nullptr;
  queue.launch(matmul_kernels::matmul_low_rank_of_rows, of_rows,
               std::array{&in.x, &in.y, &in.a, &in.b}, std::array{&narrow, of_x}, params,
               in.groups_of_rows());
  const int64_t strips =
      ceil_div(params.inputs, kLowRankColumns) + ceil_div(params.outputs, kLowRankColumns);
  queue.launch(matmul_kernels::matmul_low_rank_of_factors, in.constants,
               std::array{&in.x, &in.y, &narrow}, std::array{gradients.data(), &gradients[1]},
               params, strips * (params.rank / kLowRankRun));
}

}  // namespace ax::gpu
