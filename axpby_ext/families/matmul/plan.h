// A matmul to be computed, and how the CPU divides it into tiles.
#pragma once

#include <optional>
#include <span>

#include "core/dims.h"
#include "math/quantized.h"

namespace ax {

// How a weight is stored as w, scales and, in the affine mode, biases.
struct Quantization {
  QuantizationMode mode;
  int bits;
  int group_size;
  bool transpose;  // whether the weight is [N, K], and not [K, N]

  // Those of a row of the weight, once it is dequantized.
  [[nodiscard]] int64_t columns_of(const mx::array& w) const {
    return int64_t{w.shape(-1)} * 32 / bits;
  }

  [[nodiscard]] const char* mode_name() const { return kModeNames.at(static_cast<size_t>(mode)); }

  bool operator==(const Quantization&) const = default;

  static constexpr std::array kModeNames = {"affine", "mxfp4", "mxfp8", "nvfp4"};
};

// The places of a job's arrays, among a primitive's inputs and in a walk. A job has an addend or a
// quantized weight, never both.
constexpr int kLeftSlot = 0;
constexpr int kRightSlot = 1;
constexpr int kAddendSlot = 2;
constexpr int kScalesSlot = 2;
constexpr int kBiasesSlot = 3;

// out[..., M, N] = alpha * left[..., M, K] @ right[..., K, N] + beta * addend. The batch axes and
// the addend broadcast, and `out` is row-major and not empty.
struct MatmulJob {
  Slots arrays{};
  std::optional<Quantization> quantization;  // of `right`
  double alpha = 1;
  double beta = 0;

  [[nodiscard]] const mx::array* addend() const {
    return quantization ? nullptr : arrays[kAddendSlot];
  }
};

// A matmul of rows that are sorted by expert, with a stack of matrices that has one for each.
struct GroupedJob {
  // out[R, N] = left[R, K] @ right[E, K, N], each row by its expert's matrix. With `sums_rows`,
  // out[E, K, N] = left[K, R] @ right[R, N], each matrix over its expert's rows.
  MatmulJob product;
  bool sums_rows;
  const mx::array* experts;  // uint32 [R], ascending and below E
};

// out[T, D] = the sum over j of table[places[T, j], D]. A place out of range gives NaN.
struct RowSumJob {
  const mx::array* table;
  const mx::array* places;  // uint32
  const mx::array* out;     // row-major, and not empty
};

// y[..., N] + scale * x[..., K] @ a[K, R] @ b[R, N]. For the gradients, y is the cotangent.
struct LowRankJob {
  const mx::array* x;
  const mx::array* y;
  const mx::array* a;
  const mx::array* b;
  double scale;
};

// A state [1, ..., K, V] goes through N chunks of C tokens. In each,
//   written = values[C, V] - readers[C, K] @ state,
//   state = decays[K or 1, 1] * state + writers[C, K].T @ written.
// With `added`, the chunks go backwards, both products change sign, and the state gets it too.
struct ScanJob {
  enum Input : uint8_t { values, readers, writers, decays, first, added };

  std::span<const mx::array> inputs;
  std::span<const mx::array> outputs;  // the state before each chunk, `written`, and the last state
};

// The inverse of 1 + lower[..., C, C], of which only the part below the diagonal is read.
struct InverseJob {
  const mx::array* lower;  // float32
  const mx::array* out;    // row-major
};

// An axis of the matmul, in equal parts but for a shorter last one.
struct Split {
  int64_t length;
  int64_t part;

  [[nodiscard]] int64_t parts() const { return ceil_div(length, part); }
};

// Into parts that a thread's buffers hold.
Split split_side(int64_t length);
Split split_depth(int64_t length);

// Each tile of the result is one task, which adds up its parts of the depth in order. The tiles
// follow from the shapes and strides alone, so the bits do not depend on the number of threads.
struct Tiling {
  Dims batch;
  Dim row_strides;  // batch axes along which `right` stays the same may have joined the rows
  Split rows;
  Split columns;
  Split depth;

  [[nodiscard]] int64_t tiles() const { return volume(batch) * rows.parts() * columns.parts(); }

  // In the time that an elementwise op takes for an element.
  [[nodiscard]] int64_t cost_of_tile() const;
};

Tiling plan_tiles(const MatmulJob& job);

}  // namespace ax
