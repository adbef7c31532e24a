// For a thin matmul, cuBLAS costs the host five times what a kernel of ours does. A LoRA layer has
// six of them in a step, and a step of a few thousand tokens waits for the host.
#include "core/dtypes.h"
#include "core/limits.h"
#include "families/matmul/gpu.h"

namespace ax {

// Of multiplications. Beyond this, tensor cores save more time than the host loses.
AX_LIMIT(max_thin_work, 128 << 20)

}  // namespace ax

namespace ax::gpu {
namespace {

constexpr int kMostRank = 32;

// One threadgroup makes each sum, which a longer one would leave the rest of the GPU waiting for.
constexpr int kMostDepth = 32768;

// A matrix whose lines along `axis` are whole aligned vectors.
bool has_vectors(const mx::array& a, int axis, const Queue& queue) {
  const int64_t step = a.strides(1 - axis);
  return a.strides(axis) == 1 && a.shape(axis) % kThinRun == 0 && step % kThinRun == 0 &&
         step >= 0 && step * a.shape(1 - axis) < INT32_MAX && queue.is_aligned(a, kThinRun);
}

struct ThinPlan {
  const EntryPoint* entry;
  // As in ThinParams. For the matmul up, `large` is the left operand all the same.
  const mx::array* large;
  const mx::array* thin;
  int rows;
  int width;
  int rank;
  bool rank_last;
  int64_t groups;
};

std::optional<ThinPlan> plan_thin(const mx::array& a, const mx::array& b, bool adds,
                                  const Queue& queue) {
  const int m = a.shape(0);
  const int k = a.shape(1);
  const int n = b.shape(1);
  const bool by_rows = has_vectors(b, 1, queue);
  if (n % kThinRun != 0 || !(by_rows || has_vectors(b, 0, queue))) return {};
  if (has_vectors(a, 1, queue) && k <= kMostRank && (k <= n || adds)) {
    const int64_t groups = ceil_div(ceil_div(m, kThinRows) * (n / kThinRun), kThreads);
    return ThinPlan{&matmul_kernels::matmul_up, &a, &b, m, n, k, !by_rows, groups};
  }
  if (adds) return {};
  if (has_vectors(a, 1, queue) && n <= kMostRank) {
    const int64_t groups = ceil_div(m, 2 * kThinRows) * (n / kThinRun);
    return ThinPlan{&matmul_kernels::matmul_down, &a, &b, m, k, n, by_rows, groups};
  }
  const auto [rank, width] = std::minmax(m, n);
  if (!has_vectors(a, 0, queue) || !by_rows || rank > kMostRank) return {};
  const int64_t groups = ceil_div(width, kThinColumns) * (rank / kThinRun);
  const bool last = n == rank;
  return ThinPlan{&matmul_kernels::matmul_over_rows,
                  last ? &a : &b,
                  last ? &b : &a,
                  k,
                  width,
                  rank,
                  last,
                  groups};
}

}  // namespace

bool multiply_thin(const MatmulJob& job, mx::array& out, const Queue& queue) {
  const mx::array& a = *job.arrays[kLeftSlot];
  const mx::array& b = *job.arrays[kRightSlot];
  const mx::array* addend = job.beta == 0 ? nullptr : job.addend();
  const auto is_like_out = [&](const mx::array& x) {
    return x.ndim() == 2 && x.dtype() == out.dtype();
  };
  if (!is_half(type_of(out)) || out.ndim() != 2 || !is_like_out(a) || !is_like_out(b) ||
      a.shape(1) > kMostDepth || std::cmp_greater(out.size() * a.shape(1), limits::max_thin_work)) {
    return false;
  }
  if (addend != nullptr &&
      !(is_like_out(*addend) && addend->shape() == out.shape() && addend->flags().row_contiguous &&
        queue.is_aligned(*addend, kThinRun))) {
    return false;
  }
  const std::optional<ThinPlan> plan = plan_thin(a, b, addend != nullptr, queue);
  if (!plan) return false;

  const auto line_stride = [&](const mx::array& x) {
    return static_cast<int32_t>(x.strides(has_vectors(x, 1, queue) ? 0 : 1));
  };
  const ThinParams params = {plan->rows,
                             plan->width,
                             plan->rank,
                             line_stride(*plan->large),
                             line_stride(*plan->thin),
                             static_cast<float>(job.alpha),
                             static_cast<float>(job.beta)};
  MatmulConstants constants;
  constants.describe_buffer(0, type_of(out), Access::dense);
  constants.rank_last = plan->rank_last;
  constants.adds = addend != nullptr;
  queue.launcher.allocate(out, queue.stream);
  const std::array inputs = {plan->large, plan->thin, addend};
  const std::array<const mx::array*, 1> outputs = {&out};
  queue.launch(*plan->entry, constants, inputs, outputs, params, plan->groups);
  return true;
}

}  // namespace ax::gpu
