#include "families/matmul/gpu.h"

#include <algorithm>

#include "core/internals/arrays.h"
#include "core/limits.h"
#include "families/map/gpu.h"
#include "mlx/ops.h"

namespace ax {

// With fewer, MLX's quantized kernels beat the extra pass over the weight.
AX_LIMIT(min_rows_to_dequantize, 64)

// A larger weight, such as a vocabulary's, is dequantized a part at a time.
AX_LIMIT(max_dequantized_bytes, 128 << 20)

}  // namespace ax

namespace ax::gpu {
namespace {

// Parts are whole groups, whole words and whole tiles of the matmul.
constexpr int64_t kPartUnit = 128;

// MLX's CUDA kernels assume that an operand starts on a vector's boundary, and some misread one
// that is reversed. Any such operand is copied.
mx::array readable(const mx::array& a, mx::Dtype dtype, const Queue& queue) {
  const bool forwards = std::ranges::all_of(a.strides(), [](int64_t step) { return step >= 0; });
  if (a.dtype() == dtype && forwards && queue.launcher.address(a) % kVectorBytes == 0) return a;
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

// MLX's kernels for an untransposed weight are no faster at any number of rows. On CUDA it has none
// for one bit or for strided tables, and with one group in a row, Hopper's gives wrong results.
bool has_few_rows(const MatmulJob& job) {
  const Quantization& format = job.quantization.value();
  const mx::array& x = *job.arrays[kLeftSlot];
  const mx::array& scales = *job.arrays[kScalesSlot];
  const auto is_dense = [&](int slot) {
    return job.arrays[slot] == nullptr || job.arrays[slot]->flags().row_contiguous;
  };
  return format.transpose && format.bits > 1 && scales.ndim() == 2 && scales.shape(-1) > 1 &&
         is_dense(kRightSlot) && is_dense(kScalesSlot) && is_dense(kBiasesSlot) &&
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

// The tables of the result's columns [start, start + count).
Tables part_of(Tables tables, const Quantization& format, int64_t start, int64_t count) {
  const int64_t columns = format.columns_of(tables[kWordsBuffer]);
  for (mx::array& table : tables) {
    const auto scaled = [&](int64_t n) { return n * table.shape(-1) / columns; };
    table = format.transpose ? internals::slice_of(table, -2, start, count)
                             : internals::slice_of(table, -1, scaled(start), scaled(count));
  }
  return tables;
}

// The parts are columns of the result, so each sum is still made in one piece.
void multiply_in_parts(const mx::array& x, const Tables& tables, const Quantization& format,
                       mx::array& out, int64_t part, const Queue& queue) {
  queue.launcher.allocate(out, queue.stream);
  for (int64_t start = 0; start < out.shape(-1); start += part) {
    if (start > 0) queue.launcher.catch_up(queue.stream, true);  // or their results would pile up
    const int64_t count = std::min(part, out.shape(-1) - start);
    const mx::array columns = dequantize_and_multiply(x, part_of(tables, format, start, count),
                                                      format, out.dtype(), queue);
    queue.launcher.keep(columns, queue.stream);
    copy_rows(columns, internals::slice_of(out, -1, start, count), queue);
  }
}

void quantized_product(const MatmulJob& job, mx::array& out, const Queue& queue) {
  const Quantization& format = job.quantization.value();
  Tables tables = {*job.arrays[kRightSlot], *job.arrays[kScalesSlot]};
  if (job.arrays[kBiasesSlot] != nullptr) tables.push_back(*job.arrays[kBiasesSlot]);
  const mx::array x = readable(*job.arrays[kLeftSlot], out.dtype(), queue);
  if (has_few_rows(job))
    return out.copy_shared_buffer(queue.evaluate(by_mlx(x, tables, format, queue)));

  const int64_t part = columns_in_part(job);
  if (part < out.shape(-1)) return multiply_in_parts(x, tables, format, out, part, queue);
  out.copy_shared_buffer(dequantize_and_multiply(x, tables, format, out.dtype(), queue));
}

}  // namespace

int64_t columns_in_part(const MatmulJob& job) {
  const mx::array& out = *job.arrays[kOutputSlot];
  if (!job.quantization || job.arrays[kLeftSlot]->size() == 0 || has_few_rows(job))
    return out.shape(-1);
  const auto codes =
      static_cast<int64_t>(job.arrays[kRightSlot]->size()) * 32 / job.quantization->bits;
  const int64_t parts = ceil_div(codes * out.dtype().size(), limits::max_dequantized_bytes);
  return round_up(ceil_div(out.shape(-1), parts), kPartUnit);
}

void run(const MatmulJob& job, const Queue& queue) {
  auto& out = const_cast<mx::array&>(*job.arrays[kOutputSlot]);
  if (job.arrays[kLeftSlot]->size() == 0)
    return out.copy_shared_buffer(queue.evaluate(scaled_addend(job, out, queue)));
  if (job.quantization) return quantized_product(job, out, queue);
  if (multiply_thin(job, out, queue)) return;
  out.copy_shared_buffer(queue.evaluate(dense_product(job, out.dtype(), queue)));
}

}  // namespace ax::gpu
