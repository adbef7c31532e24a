#include "families/matmul/cpu.h"

#include "families/matmul/cpu_tile.h"
#include "runtime/cpu/pool.h"

namespace ax::cpu {
namespace {

int callers_for(int64_t cost) { return std::min(threads_for(cost), blas::kMaxCallers); }

// Neighbouring tiles share their columns of `right`, which as a weight is the larger operand.
MatmulTile tile_at(const Tiling& tiling, int64_t tile) {
  const Range rows = part_of(tiling.rows, tile % tiling.rows.parts());
  tile /= tiling.rows.parts();
  return {offsets_at(tiling.batch, tile / tiling.columns.parts()), rows,
          part_of(tiling.columns, tile % tiling.columns.parts()), tiling.depth};
}

// The tiles of a grouped matmul follow from its indices, which are known only when it runs.
class GroupedTiles {
 public:
  explicit GroupedTiles(const GroupedJob& job)
      : experts_(job.experts->data<uint32_t>()),
        expert_step_(job.experts->strides(0)),
        count_(job.product.arrays[job.sums_rows ? kOutputSlot : kRightSlot]->shape(0)),
        rows_(job.product.arrays[kLeftSlot]->shape(0)),
        depth_(job.product.arrays[kLeftSlot]->shape(1)),
        columns_(split_side(job.product.arrays[kOutputSlot]->shape(-1))),
        sums_rows_(job.sums_rows) {
    for (int slot = 0; slot < kSlots; ++slot) {
      const mx::array* a = job.product.arrays[slot];
      if (a != nullptr && a->ndim() == 3) expert_strides_[slot] = a->strides(0);
    }
  }

  template <class Product>
  void multiply(const Product& product) const {
    std::vector<MatmulTile> tiles;
    int64_t cost = 0;
    int64_t end = 0;
    for (int64_t expert = 0; expert < count_; ++expert) {
      const int64_t start = end;
      while (end < (sums_rows_ ? depth_ : rows_) && experts_[end * expert_step_] == expert) ++end;
      const int64_t count = end - start;
      if (count == 0 && !sums_rows_) continue;
      const Tiling tiling = {{},
                             {},
                             split_side(sums_rows_ ? rows_ : count),
                             columns_,
                             split_depth(sums_rows_ ? count : depth_)};
      cost += tiling.tiles() * tiling.cost_of_tile();
      for (int64_t i = 0; i < tiling.tiles(); ++i) {
        MatmulTile& tile = tiles.emplace_back(tile_at(tiling, i));
        (sums_rows_ ? tile.depth_start : tile.rows.start) += start;
        for (int slot = 0; slot < kSlots; ++slot)
          tile.offsets[slot] = expert * expert_strides_[slot];
      }
    }
    parallel_for(std::ssize(tiles), callers_for(cost), [&](int64_t i) { product(tiles[i]); });
  }

 private:
  const uint32_t* experts_;
  int64_t expert_step_;
  Offsets expert_strides_{};
  int64_t count_;
  int64_t rows_;  // and the depth, of the left operand
  int64_t depth_;
  Split columns_;
  bool sums_rows_;
};

}  // namespace

void run(const MatmulJob& job, const Queue& queue) {
  const Tiling tiling = plan_tiles(job);
  with_tile_product(job, tiling.row_strides.stride, [&](const auto& product) {
    queue.dispatch([tiling, product] {
      parallel_for(tiling.tiles(), callers_for(tiling.tiles() * tiling.cost_of_tile()),
                   [&](int64_t tile) { product(tile_at(tiling, tile)); });
    });
  });
}

void run(const GroupedJob& job, const Queue& queue) {
  Offsets row_strides{};
  for (const int slot : {kLeftSlot, kOutputSlot})
    row_strides[slot] = job.product.arrays[slot]->strides(-2);
  with_tile_product(job.product, row_strides, [&](const auto& product) {
    queue.dispatch([tiles = GroupedTiles(job), product] { tiles.multiply(product); });
  });
}

}  // namespace ax::cpu
