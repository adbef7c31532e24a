#include "families/matmul/gpu.h"

#include <algorithm>

#include "core/limits.h"
#include "families/map/gpu.h"
#include "mlx/ops.h"

namespace ax {

// With fewer, MLX has a quantized kernel that is compiled already. Its three for up to 64 rows
// would save microseconds, but each takes half a minute to compile.
AX_LIMIT(min_rows_to_dequantize, 8)

// A larger weight, such as a vocabulary's, is dequantized a part at a time.
AX_LIMIT(max_dequantized_bytes, 128 << 20)

}  // namespace ax

namespace ax::gpu {
namespace {

mx::array copy_of(const mx::array& a, mx::Dtype dtype, const Queue& queue) {
  const mx::array copy = queue.scratch(a.shape(), dtype);
  copy_rows(a, copy, queue);
  return copy;
}

// The result if the depth is 0, which some of MLX's matmuls refuse.
mx::array scaled_addend(const MatmulJob& job, const mx::array& out, const Queue& queue) {
  const mx::Stream s = queue.stream;
  if (job.beta == 0) return mx::zeros_like(out, s);
  const mx::array c = readable(*job.addend(), mx::float32, queue);
  return mx::full(out.shape(), mx::multiply(c, mx::array(job.beta, mx::float32), s), out.dtype(),
                  s);
}

mx::array dense_product(const MatmulJob& job, mx::Dtype dtype, const Queue& queue) {
  const mx::Stream s = queue.stream;
  mx::array a = readable(*job.arrays[kLeftSlot], dtype, queue);
  mx::array b = readable(*job.arrays[kRightSlot], dtype, queue);
  if (job.addend() == nullptr) return mx::matmul(a, b, s);
  // Under vmap the addend alone may have the batch.
  const mx::Shape& shape = job.arrays[kOutputSlot]->shape();
  mx::Shape rows = shape;
  rows.back() = a.shape(-1);
  const mx::array c = job.beta == 0 ? mx::array(0, dtype) : readable(*job.addend(), dtype, queue);
  return mx::addmm(c, mx::broadcast_to(a, rows, s), b, static_cast<float>(job.alpha),
                   static_cast<float>(job.beta), s);
}

bool has_few_rows(const MatmulJob& job) {
  const mx::array& x = *job.arrays[kLeftSlot];
  return mlx_takes_tables(job) && job.arrays[kScalesSlot]->ndim() == 2 &&
         std::cmp_less(x.size() / x.shape(-1), limits::min_rows_to_dequantize);
}

mx::array by_mlx(const mx::array& x, Tables tables, const Quantization& format,
                 const Queue& queue) {
  for (mx::array& table : tables) table = readable(table, table.dtype(), queue);
  const auto biases = tables.size() > 2 ? std::optional(tables[kBiasesBuffer]) : std::nullopt;
  return mx::quantized_matmul(mx::contiguous(x, false, queue.stream), tables[kWordsBuffer],
                              tables[kScalesBuffer], biases, true, format.group_size, format.bits,
                              format.mode_name(), queue.stream);
}

void quantized_product(const MatmulJob& job, mx::array& out, const Queue& queue) {
  const mx::array x = readable(*job.arrays[kLeftSlot], out.dtype(), queue);
  if (has_few_rows(job)) {
    return out.copy_shared_buffer(
        queue.evaluate(by_mlx(x, tables_of(job), job.quantization.value(), queue)));
  }
  const auto multiply = [&](const mx::array& w) { return mx::matmul(x, w, queue.stream); };
  multiply_dequantized(job, columns_in_part(job), multiply, queue);
}

}  // namespace

mx::array readable(const mx::array& a, mx::Dtype dtype, const Queue& queue) {
  const bool forwards = std::ranges::all_of(a.strides(), [](int64_t step) { return step >= 0; });
  if (a.dtype() == dtype && forwards && queue.launcher.address(a) % kVectorBytes == 0) return a;
  return copy_of(a, dtype, queue);
}

bool is_packed(const mx::array& a, const Queue& queue) {
  return a.flags().row_contiguous && queue.is_aligned(a, kVectorBytes / a.itemsize());
}

mx::array packed(const mx::array& a, const Queue& queue) {
  return is_packed(a, queue) ? a : copy_of(a, a.dtype(), queue);
}

// Its kernels for an untransposed weight are no faster at any number of rows. On CUDA it has none
// for one bit or for strided tables, and with one group in a row, Hopper's gives wrong results.
bool mlx_takes_tables(const MatmulJob& job) {
  const Quantization& format = job.quantization.value();
  const auto is_dense = [](const mx::array& table) { return table.flags().row_contiguous; };
  return format.transpose && format.bits > 1 && job.arrays[kScalesSlot]->shape(-1) > 1 &&
         std::ranges::all_of(tables_of(job), is_dense);
}

int64_t columns_in_part(const MatmulJob& job) {
  if (!job.quantization || job.arrays[kLeftSlot]->size() == 0 || has_few_rows(job))
    return job.arrays[kOutputSlot]->shape(-1);
  return columns_within(job, limits::max_dequantized_bytes);
}

void run(const MatmulJob& job, const Queue& queue) {
  auto& out = const_cast<mx::array&>(*job.arrays[kOutputSlot]);
  if (job.arrays[kLeftSlot]->size() == 0)
    return out.copy_shared_buffer(queue.evaluate(scaled_addend(job, out, queue)));
  if (job.quantization) return quantized_product(job, out, queue);
  out.copy_shared_buffer(queue.evaluate(dense_product(job, out.dtype(), queue)));
}

}  // namespace ax::gpu
