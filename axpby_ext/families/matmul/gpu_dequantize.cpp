#include <algorithm>
#include <bit>

#include "core/internals/arrays.h"
#include "families/map/gpu.h"
#include "families/matmul/gpu.h"
#include "mlx/ops.h"

namespace ax::gpu {
namespace {

// Parts are whole groups, whole words and whole tiles of the matmul.
constexpr int64_t kPartUnit = 128;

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

// MLX orders kernels by what they write, not by what they read. So the weight's memory may be
// written again only by a kernel that waits for the result of the matmul that read it.
mx::array dequantize_and_multiply(const Tables& tables, const Quantization& format, mx::Dtype dtype,
                                  const Multiply& multiply, const Queue& queue) {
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
  const mx::array result = queue.evaluate(multiply(weight));
  last.result = internals::WeakMemory(result);
  return result;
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

}  // namespace

Tables tables_of(const MatmulJob& job) {
  Tables tables = {*job.arrays[kRightSlot], *job.arrays[kScalesSlot]};
  if (job.arrays[kBiasesSlot] != nullptr) tables.push_back(*job.arrays[kBiasesSlot]);
  return tables;
}

int64_t columns_within(const MatmulJob& job, int64_t bytes) {
  const mx::array& out = *job.arrays[kOutputSlot];
  const auto codes =
      static_cast<int64_t>(job.arrays[kRightSlot]->size()) * 32 / job.quantization.value().bits;
  return round_up(ceil_div(out.shape(-1), ceil_div(codes * out.dtype().size(), bytes)), kPartUnit);
}

// The parts are columns of the result, so each sum is still made in one piece.
void multiply_dequantized(const MatmulJob& job, int64_t part, const Multiply& multiply,
                          const Queue& queue) {
  auto& out = const_cast<mx::array&>(*job.arrays[kOutputSlot]);
  const Quantization& format = job.quantization.value();
  const auto product = [&](const Tables& tables) {
    return dequantize_and_multiply(tables, format, out.dtype(), multiply, queue);
  };
  if (part >= out.shape(-1)) return out.copy_shared_buffer(product(tables_of(job)));
  queue.launcher.allocate(out, queue.stream);
  for (int64_t start = 0; start < out.shape(-1); start += part) {
    if (start > 0) queue.launcher.catch_up(queue.stream, true);  // or their results would pile up
    const int64_t count = std::min(part, out.shape(-1) - start);
    const mx::array columns = product(part_of(tables_of(job), format, start, count));
    queue.launcher.keep(columns, queue.stream);
    copy_rows(columns, internals::slice_of(out, -1, start, count), queue);
  }
}

}  // namespace ax::gpu
