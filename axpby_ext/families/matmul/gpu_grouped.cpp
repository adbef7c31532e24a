// Experts on CUDA, by MLX's grouped matmuls.
#include "core/limits.h"
#include "families/matmul/gpu.h"
#include "mlx/ops.h"

namespace ax {

// MLX's quantized kernel reads an expert's codes once for each of its rows. Dequantizing moves the
// bytes of about this many such reads.
AX_LIMIT(min_rows_for_each_expert, 9)

// The host does not know which rows are whose. So a part has some columns of every expert.
AX_LIMIT(max_dequantized_expert_bytes, 512 << 20)

}  // namespace ax

namespace ax::gpu {
namespace {

mx::array in_rows(const mx::array& a, mx::Dtype dtype, const Queue& queue) {
  return mx::contiguous(readable(a, dtype, queue), false, queue.stream);
}

// MLX takes a matrix or its transpose, and assumes that those of a stack follow one another.
mx::array in_either_order(const mx::array& a, mx::Dtype dtype, const Queue& queue) {
  if (a.strides(-1) == 1 || a.strides(-2) != 1) return in_rows(a, dtype, queue);
  const mx::Stream s = queue.stream;
  return mx::swapaxes(in_rows(queue.evaluate(mx::swapaxes(a, -1, -2, s)), dtype, queue), -1, -2, s);
}

// [count, 2]: where each expert's rows start and end.
mx::array segments_of(const mx::array& experts, int count, mx::Stream s) {
  const mx::array edges =
      mx::searchsorted(experts, mx::arange(count + 1, mx::uint32, s), "left", s);
  return mx::contiguous(mx::as_strided(edges, {count, 2}, {1, 1}, 0, s), false, s);
}

}  // namespace

void run(const GroupedJob& job, const Queue& queue) {
  const mx::Stream s = queue.stream;
  const MatmulJob& product = job.product;
  auto& out = const_cast<mx::array&>(*product.arrays[kOutputSlot]);
  const mx::array& left = *product.arrays[kLeftSlot];
  const mx::array& right = *product.arrays[kRightSlot];
  const mx::Dtype dtype = out.dtype();
  if (job.sums_rows) {
    return out.copy_shared_buffer(queue.evaluate(mx::segmented_mm(
        in_either_order(left, dtype, queue), in_rows(right, dtype, queue),
        segments_of(in_rows(*job.experts, mx::uint32, queue), out.shape(0), s), s)));
  }

  // Evaluated once, for all parts.
  const mx::array rows = queue.evaluate(mx::expand_dims(in_rows(left, dtype, queue), 1, s));
  const mx::array experts = queue.evaluate(in_rows(*job.experts, mx::uint32, queue));
  for (const mx::array& each : {rows, experts}) queue.launcher.keep(each, s);
  const auto multiply = [&](const mx::array& weight) {
    return mx::squeeze(mx::gather_mm(rows, weight, {}, experts, true, s), 1, s);
  };
  if (!product.quantization)
    return out.copy_shared_buffer(queue.evaluate(multiply(in_either_order(right, dtype, queue))));
  if (!mlx_takes_tables(product) ||
      rows.shape(0) >= limits::min_rows_for_each_expert * right.shape(0)) {
    const int64_t part = columns_within(product, limits::max_dequantized_expert_bytes);
    return multiply_dequantized(product, part, multiply, queue);
  }
  Tables tables = tables_of(product);
  for (mx::array& table : tables) table = readable(table, table.dtype(), queue);
  const Quantization& format = product.quantization.value();
  const auto biases = tables.size() > 2 ? std::optional(tables[kBiasesBuffer]) : std::nullopt;
  const mx::array result =
      mx::gather_qmm(rows, tables[kWordsBuffer], tables[kScalesBuffer], biases, {}, experts, true,
                     format.group_size, format.bits, format.mode_name(), {}, true, s);
  out.copy_shared_buffer(queue.evaluate(mx::squeeze(result, 1, s)));
}

}  // namespace ax::gpu
