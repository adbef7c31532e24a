#include <algorithm>
#include <bit>

#include "core/internals/arrays.h"
#include "families/matmul/gpu.h"
#include "mlx/ops.h"

namespace ax::gpu {
namespace {

void dequantize(const Tables& tables, const Quantization& format, const mx::array& weight,
                const mx::array* earlier, const Queue& queue) {
  const bool affine = format.mode == QuantizationMode::affine;
  const std::array inputs = {&tables[kWordsBuffer], &tables[kScalesBuffer],
                             affine ? &tables[kBiasesBuffer] : nullptr, earlier};
  MatmulConstants constants;
  Dims dims(weight.ndim());  // the runs of a row first
  for (int i = 0; i < std::ssize(dims); ++i) {
    dims[i].size = weight.shape(-1 - i) / (i == 0 ? kCodeRun : 1);
    for (size_t slot = 0; slot < tables.size(); ++slot)
      dims[i].stride[slot] = tables[slot].shape(-1 - i) > 1 ? tables[slot].strides(-1 - i) : 0;
  }
  for (int slot = 0; slot < std::ssize(tables); ++slot)
    constants.describe_buffer(slot, type_of(tables[slot]), Access::strided);
  constants.describe_buffer(kWeightBuffer, type_of(weight), Access::dense);

  const Dims rows = collapse({dims.begin() + 1, dims.end()});
  const auto runs_in_group = static_cast<uint32_t>(format.group_size / kCodeRun);
  DequantizeParams params{
      volume(dims), static_cast<uint32_t>(std::countr_zero(runs_in_group)), walk_dim(dims[0]), {}};
  copy_dims(rows, params.rows);
  constants.mode = format.mode;
  constants.bits = format.bits;
  constants.rank = static_cast<int>(rows.size());
  dims[0].size *= kCodeRun;  // no fewer than a row's bytes, words or groups
  constants.wide = !fits_32_bits(dims);
  queue.launch(matmul_kernels::matmul_dequantize, constants, inputs, std::array{&weight}, params,
               ceil_div(params.runs, int64_t{kThreads} * kCodeRuns));
}

// What a thread's last call used. Only work that is still queued keeps either alive.
struct LastCall {
  int stream = -1;
  size_t capacity = 0;
  internals::WeakMemory weight;
  internals::WeakMemory result;
};

}  // namespace

// MLX orders kernels by what they write, not by what they read. So the weight's memory may be
// written again only by a kernel that waits for the result of the matmul that read it.
mx::array dequantize_and_multiply(const mx::array& x, const Tables& tables,
                                  const Quantization& format, mx::Dtype dtype, const Queue& queue) {
  thread_local LastCall last;
  mx::Shape shape = tables[kWordsBuffer].shape();
  shape.back() = static_cast<int>(format.columns_of(tables[kWordsBuffer]));
  mx::array weight(shape, dtype, nullptr, {});
  mx::array earlier({1}, mx::uint8, nullptr, {});
  const bool reuses = last.stream == queue.stream.index && weight.nbytes() <= last.capacity &&
                      last.result.lend_to(earlier) && last.weight.lend_to(weight);
  if (reuses) {
    queue.launcher.keep(earlier, queue.stream);
    queue.launcher.keep(weight, queue.stream);
  } else {
    weight = queue.scratch(shape, dtype);
    last = {queue.stream.index, weight.nbytes(), internals::WeakMemory(weight), {}};
  }
  dequantize(tables, format, weight, reuses ? &earlier : nullptr, queue);
  if (format.transpose) weight = mx::swapaxes(weight, -1, -2, queue.stream);
  const mx::array result = queue.evaluate(mx::matmul(x, weight, queue.stream));
  last.result = internals::WeakMemory(result);
  return result;
}

}  // namespace ax::gpu
