#include "families/matmul/plan.h"

#include <algorithm>

#include "core/limits.h"

namespace ax {

// They bound a thread's float32 copies, to 7 MiB. Each operand is widened and packed again for
// every tile along the other's side, so long sides waste less.
AX_LIMIT(max_matmul_side, 1024)
AX_LIMIT(max_matmul_depth, 384)

// Tiles are halved to give more threads work, but not below this side, where repacking would cost
// over a tenth of the time.
AX_LIMIT(min_matmul_side, 192)

namespace {

constexpr int64_t kWantedTiles = 16;

// Parts are multiples of this: whole vectors, and whole bytes of any quantized width.
constexpr int64_t kPartUnit = 16;

// Multiply-adds in the time of one element of an elementwise op.
constexpr int64_t kProductsPerElement = 16;

Split split(int64_t length, int64_t parts) {
  return {length, std::min(round_up(ceil_div(length, parts), kPartUnit), length)};
}

// The rows first, and then the batch axes from the innermost.
Dims rows_and_batch(const MatmulJob& job) {
  const mx::array& out = *job.arrays[kOutputSlot];
  Dims dims(out.ndim() - 1);
  for (size_t i = 0; i < dims.size(); ++i) {
    const int axis = -2 - static_cast<int>(i);
    dims[i].size = out.shape(axis);
    for (int slot = 0; slot < kSlots; ++slot) {
      const mx::array* a = job.arrays[slot];
      const bool has_rows = slot == kLeftSlot || slot == kOutputSlot || !job.quantization;
      if (a == nullptr || i + 2 > a->ndim() || a->shape(axis) == 1) continue;
      if (i > 0 || (has_rows && slot != kRightSlot)) dims[i].stride[slot] = a->strides(axis);
    }
  }
  return collapse(dims);
}

}  // namespace

Split split_side(int64_t length) {
  return split(length, std::max<int64_t>(ceil_div(length, limits::max_matmul_side), 1));
}

Split split_depth(int64_t length) {
  return split(length, std::max<int64_t>(ceil_div(length, limits::max_matmul_depth), 1));
}

int64_t Tiling::cost_of_tile() const {
  const int64_t area = rows.part * columns.part;
  return area + depth.length * (rows.part + columns.part + area / kProductsPerElement);
}

Tiling plan_tiles(const MatmulJob& job) {
  Dims batch = rows_and_batch(job);
  const auto& strides = batch[0].stride;
  const bool shares_right =
      strides[kRightSlot] == 0 &&
      (!job.quantization || (strides[kScalesSlot] == 0 && strides[kBiasesSlot] == 0));
  const Dim rows = shares_right ? std::exchange(batch[0], {}) : Dim{};
  const int64_t columns = job.arrays[kOutputSlot]->shape(-1);
  const int64_t depth = job.arrays[kLeftSlot]->shape(-1);
  Tiling tiling = {batch, rows, split(rows.size, 1), split(columns, 1), split_depth(depth)};

  // Halving keeps the number of tiles near a power of two, which most thread counts divide.
  for (;;) {
    const bool tall = tiling.rows.part > tiling.columns.part;
    Split& longer = tall ? tiling.rows : tiling.columns;
    // Little is read again if the other side is short.
    const int64_t least = std::min(limits::min_matmul_side, 4 * (tall ? columns : rows.size));
    const bool feeds_threads = tiling.tiles() < kWantedTiles && longer.part >= 2 * least &&
                               tiling.cost_of_tile() >= 2 * limits::thread_grain;
    if (longer.part <= kPartUnit || (longer.part <= limits::max_matmul_side && !feeds_threads))
      return tiling;
    longer = split(longer.length, 2 * longer.parts());
  }
}

}  // namespace ax
