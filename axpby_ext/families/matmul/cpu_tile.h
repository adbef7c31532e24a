// One tile of a matmul's result, by the BLAS.
#pragma once

#include <algorithm>
#include <climits>

#include "core/dtypes.h"
#include "families/matmul/cpu_operands.h"

namespace ax::cpu {

inline Range part_of(const Split& split, int64_t index, int64_t start = 0) {
  return {start + index * split.part, std::min(split.part, split.length - index * split.part)};
}

struct MatmulTile {
  Offsets offsets;
  Range rows;
  Range columns;
  Split depth;
  int64_t depth_start = 0;
};

// A thread's copies of one tile of each operand, and of the sums. The plan bounds their sizes.
template <class T>
struct TileBuffers {
  Buffer<T> left;
  Buffer<T> right;
  Buffer<T> sums;

  static TileBuffers& of_this_thread() {
    thread_local TileBuffers buffers;
    return buffers;
  }
};

// T is the type of the sums.
template <class T, class Right>
class TileProduct {
 public:
  TileProduct(const MatmulJob& job, const Offsets& row_strides, Right right)
      : left_(*job.arrays[kLeftSlot], kLeftSlot, row_strides[kLeftSlot], kDomain),
        right_(std::move(right)),
        alpha_(job.alpha),
        beta_(job.beta),
        out_stride_(row_strides[kOutputSlot]) {
    if (job.addend() != nullptr && job.beta != 0)
      addend_.emplace(*job.addend(), kAddendSlot, row_strides[kAddendSlot], kDomain);
    auto& out = const_cast<mx::array&>(*job.arrays[kOutputSlot]);
    out_ = out.data<std::byte>();
    out_item_size_ = static_cast<int>(out.itemsize());
    narrow_ = converters()(kDomain, type_of(out));
  }

  void operator()(const MatmulTile& tile) const {
    auto& buffers = TileBuffers<T>::of_this_thread();
    const auto& [offsets, rows, columns, depths, depth_start] = tile;
    const int64_t out_pitch = rows.count == 1 ? columns.count : out_stride_;
    std::byte* out =
        out_ + (offsets[kOutputSlot] + rows.start * out_stride_ + columns.start) * out_item_size_;
    const bool in_place = narrow_ == nullptr && out_pitch <= INT_MAX;
    const int64_t pitch = in_place ? out_pitch : buffers.sums.make_room(rows.count, columns.count);
    T* sums = in_place ? reinterpret_cast<T*>(out) : buffers.sums.data();

    if (addend_) addend_->copy(offsets, rows, columns, sums, pitch);
    if (depths.length == 0) scale_addend(rows, columns, sums, pitch);
    for (int64_t k = 0; k * depths.part < depths.length; ++k) {
      const Range depth = part_of(depths, k, depth_start);
      blas::gemm<T>({rows.count, columns.count, depth.count}, alpha_,
                    left_.read(offsets, rows, depth, buffers.left),
                    right_.read(offsets, depth, columns, buffers.right), k == 0 ? beta_ : 1, sums,
                    pitch);
    }
    for (int64_t r = 0; !in_place && r < rows.count; ++r) {
      convert_line(narrow_, reinterpret_cast<const std::byte*>(sums + r * pitch), sizeof(T),
                   out + r * out_pitch * out_item_size_, out_item_size_, columns.count);
    }
  }

 private:
  static constexpr Type kDomain = std::is_same_v<T, double> ? Type::f64 : Type::f32;

  // The whole result, if there is nothing to multiply.
  void scale_addend(Range rows, Range columns, T* sums, int64_t pitch) const {
    for (int64_t r = 0; r < rows.count; ++r) {
      for (T& sum : std::span(sums + r * pitch, columns.count)) sum = addend_ ? beta_ * sum : 0;
    }
  }

  Dense left_;
  Right right_;
  std::optional<Dense> addend_;
  T alpha_;
  T beta_;
  int64_t out_stride_;
  std::byte* out_ = nullptr;
  int out_item_size_ = 0;
  Converter narrow_ = nullptr;
};

// Calls `use` with the job's TileProduct.
template <class Use>
void with_tile_product(const MatmulJob& job, const Offsets& row_strides, const Use& use) {
  if (job.quantization) return use(TileProduct<float, Quantized>(job, row_strides, Quantized(job)));
  const mx::array& b = *job.arrays[kRightSlot];
  const Type domain = float_domain(job.arrays[kOutputSlot]->dtype());
  const Dense right(b, kRightSlot, b.shape(-2) > 1 ? b.strides(-2) : 0, domain);
  if (domain == Type::f64) return use(TileProduct<double, Dense>(job, row_strides, right));
  use(TileProduct<float, Dense>(job, row_strides, right));
}

}  // namespace ax::cpu
