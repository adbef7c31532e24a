#include "graph/chunks.h"

#include <algorithm>
#include <numeric>

#include "core/dtypes.h"
#include "core/internals/tracing.h"
#include "core/limits.h"
#include "graph/barrier.h"
#include "graph/replay.h"
#include "mlx/ops.h"

namespace ax {

// The size of an automatic chunk of logits.
AX_LIMIT(chunk_bytes, kFromHardware)

// With fewer, a matmul spends its time on reading the weight.
AX_LIMIT(min_chunk_rows, 256)

namespace {

// Each chunk costs a GPU a pause and a read of the weight, so there they are as large as will not
// be missed.
constexpr int64_t kChunksInGpuMemory = 128;
constexpr int64_t kCpuChunkBytes = 16 << 20;

// Products work in tiles.
constexpr int64_t kRowTile = 64;

int64_t bytes_for(const mx::Device& device) {
  if (device == mx::Device::cpu) return kCpuChunkBytes;
  const auto& info = mx::device_info(device);
  const char* key = info.contains("total_memory") ? "total_memory" : "memory_size";  // CUDA, Metal
  return static_cast<int64_t>(std::get<size_t>(info.at(key))) / kChunksInGpuMemory;
}

}  // namespace

int ChunkPlan::rows_in_chunk(int64_t summed_bytes, const mx::Device& device) const {
  if (wanted != kAutomaticChunks) return static_cast<int>(std::min<int64_t>(wanted, rows));
  // Every chunk passes over the sums, so one smaller than they are costs more than it saves.
  const int64_t bytes = std::max(limit_or(limits::chunk_bytes, bytes_for(device)), summed_bytes);
  const int64_t most = std::max(bytes / row_bytes, limits::min_chunk_rows);
  if ((rows - most) * row_bytes <= summed_bytes) return rows;
  const int64_t even = ceil_div(rows, ceil_div(rows, most));
  return static_cast<int>(std::min(round_up(even, kRowTile), most));
}

namespace {

// MLX's matmuls on CUDA can fail on an operand that starts anywhere else.
constexpr size_t kAlignment = 16;

// The shape of `count` rows of an array whose first `row_axes` axes count them.
mx::Shape shape_of_rows(const mx::array& a, int row_axes, int count) {
  mx::Shape shape(a.shape().begin() + row_axes - 1, a.shape().end());
  shape[0] = count;
  return shape;
}

// Rows [begin, end), counted in row-major order. They are taken as a few boxes, each as large as
// can be, because flattening the row axes first might copy the whole array.
mx::array rows_of(const mx::array& a, int row_axes, int begin, int end, mx::Stream s) {
  Arrays boxes;
  for (int row = begin; row < end;) {
    mx::Shape start(a.ndim(), 0);
    for (int axis = row_axes - 1, rest = row; axis >= 0; rest /= a.shape(axis--))
      start[axis] = rest % a.shape(axis);
    int axis = row_axes - 1;
    int inner = 1;  // the rows under one index of `axis`
    while (axis > 0 && start[axis] == 0 && inner * a.shape(axis) <= end - row)
      inner *= a.shape(axis--);
    const int count = std::min(a.shape(axis) - start[axis], (end - row) / inner);
    mx::Shape stop = a.shape();
    for (int outer = 0; outer <= axis; ++outer)
      stop[outer] = start[outer] + (outer < axis ? 1 : count);
    boxes.push_back(
        mx::reshape(mx::slice(a, start, stop, s), shape_of_rows(a, row_axes, count * inner), s));
    row += count * inner;
  }
  mx::array rows = mx::concatenate(std::move(boxes), 0, s);
  const bool aligned = begin * (rows.nbytes() / (end - begin)) % kAlignment == 0;
  if (aligned || rows.ndim() == 1 || !is_inexact(rows)) return rows;
  return mx::multiply(rows, mx::array(1, a.dtype()), s);  // a copy, where mx::copy is a view
}

mx::Dtype sum_dtype(const mx::array& term) { return mx::promote_types(term.dtype(), mx::float32); }

// Builds the outputs a chunk at a time. Each is updated in its own buffer.
class Runner {
 public:
  Runner(const RowFunction& f, const Arrays& inputs, mx::Stream stream) : f_(f), s_(stream) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs_.push_back(internals::outside_transforms(inputs[i], stream));
      if (f.row_axes[i] > 0) with_rows_.push_back(inputs_.back());
    }
  }

  ChunkedValues run() {
    const int rows = f_.plan.rows;
    const int chunk = f_.plan.rows_in_chunk(summed_bytes(), s_.device);
    for (int begin = 0; begin < rows;) {
      const int end = begin + std::min(chunk, rows - begin);
      add_chunk(begin, end);
      begin = end;
    }
    return {finish_together(outputs_, s_), trace_.value().makes(mx::float16)};
  }

 private:
  [[nodiscard]] int64_t summed_bytes() const {
    if (f_.plan.wanted != kAutomaticChunks || std::ranges::count(f_.summed, true) == 0) return 0;
    const Arrays one_row = chunk_of(with_rows_, 0, 1);
    const Arrays terms = Replay(f_.body, one_row).on(one_row);
    int64_t bytes = 0;
    for (size_t i = 0; i < terms.size(); ++i) {
      if (f_.summed[i]) bytes += static_cast<int64_t>(terms[i].size()) * sum_dtype(terms[i]).size();
    }
    return bytes;
  }

  [[nodiscard]] Arrays chunk_of(const Arrays& with_rows, int begin, int end) const {
    Arrays chunk = inputs_;
    for (size_t i = 0, next = 0; i < chunk.size(); ++i) {
      if (f_.row_axes[i] > 0) chunk[i] = rows_of(with_rows[next++], f_.row_axes[i], begin, end, s_);
    }
    return chunk;
  }

  void add_chunk(int begin, int end) {
    const bool first = begin == 0;
    // There is room for two automatic chunks. Whoever chooses their size wants to hold one. The
    // first chunk waits too, since the last of another loss may come just before it.
    const Wait wait = f_.plan.wanted == kAutomaticChunks ? Wait::all_but_the_last : Wait::all;
    const Arrays ready = first ? after(with_rows_, inputs_, Earlier::held, wait, s_)
                               : after(with_rows_, outputs_, Earlier::donatable, wait, s_);
    const Arrays chunk = chunk_of(ready, begin, end);
    if (std::exchange(traced_rows_, end - begin) != end - begin) trace_.emplace(f_.body, chunk);
    const Arrays parts = trace_.value().on(chunk);
    if (first) outputs_ = parts;
    if (end - begin == f_.plan.rows) return;
    for (size_t i = 0; i < parts.size(); ++i) {
      outputs_[i] = f_.summed[i] ? added(outputs_[i], parts[i], first, end == f_.plan.rows)
                                 : placed(outputs_[i], parts[i], begin);
    }
  }

  [[nodiscard]] mx::array added(const mx::array& sum, const mx::array& term, bool first,
                                bool last) const {
    if (first) return mx::astype(term, sum_dtype(term), s_);
    return f_.arithmetic.add(sum, term, last ? term.dtype() : sum.dtype(), s_);
  }

  [[nodiscard]] mx::array placed(const mx::array& so_far, const mx::array& part, int begin) const {
    mx::Shape start(part.ndim(), 0);
    start[0] = begin;
    const mx::array whole =
        begin == 0 ? mx::zeros(shape_of_rows(part, 1, f_.plan.rows), part.dtype(), s_) : so_far;
    return mx::slice_update(whole, part, start, shape_of_rows(part, 1, begin + part.shape(0)), s_);
  }

  const RowFunction& f_;
  mx::Stream s_;
  Arrays inputs_;
  Arrays with_rows_;  // those inputs that are not shared
  Arrays outputs_;
  std::optional<Replay> trace_;
  int traced_rows_ = 0;
};

}  // namespace

ChunkedValues run_in_chunks(const RowFunction& f, const Arrays& inputs, mx::Stream stream) {
  return Runner(f, inputs, stream).run();
}

}  // namespace ax
