#include "families/matmul/cpu.h"

#include <algorithm>
#include <climits>

#include "core/dtypes.h"
#include "families/matmul/cpu_operands.h"
#include "runtime/cpu/pool.h"

namespace ax::cpu {
namespace {

Range part_of(const Split& split, int64_t index) {
  return {index * split.part, std::min(split.part, split.length - index * split.part)};
}

// A thread's copies of one tile of each operand, and of the sums. The plan bounds their sizes.
template <class T>
struct Buffers {
  Buffer<T> left;
  Buffer<T> right;
  Buffer<T> sums;
};

// T is the type of the sums.
template <class T, class Right>
class TiledMatmul {
 public:
  TiledMatmul(const MatmulJob& job, Right right)
      : tiling_(plan_tiles(job)),
        left_(dense(*job.arrays[kLeftSlot], kLeftSlot)),
        right_(std::move(right)),
        alpha_(job.alpha),
        beta_(job.beta) {
    if (job.addend() != nullptr && job.beta != 0) addend_ = dense(*job.addend(), kAddendSlot);
    auto& out = const_cast<mx::array&>(*job.arrays[kOutputSlot]);
    out_ = out.data<std::byte>();
    out_item_size_ = static_cast<int>(out.itemsize());
    narrow_ = converters()(kDomain, type_of(out));
  }

  void operator()() const {
    const int threads = threads_for(tiling_.tiles() * tiling_.cost_of_tile());
    parallel_for(tiling_.tiles(), std::min(threads, blas::kMaxCallers),
                 [this](int64_t tile) { multiply(tile); });
  }

 private:
  static constexpr Type kDomain = std::is_same_v<T, double> ? Type::f64 : Type::f32;

  [[nodiscard]] Dense dense(const mx::array& a, int slot) const {
    return {a, slot, tiling_.row_strides.stride[slot], kDomain};
  }

  // Neighbouring tiles share their columns of `right`, which as a weight is the larger operand.
  void multiply(int64_t tile) const {
    thread_local Buffers<T> buffers;
    const Range rows = part_of(tiling_.rows, tile % tiling_.rows.parts());
    tile /= tiling_.rows.parts();
    const Range columns = part_of(tiling_.columns, tile % tiling_.columns.parts());
    const Offsets offsets = offsets_at(tiling_.batch, tile / tiling_.columns.parts());

    const int64_t out_pitch =
        rows.count == 1 ? columns.count : tiling_.row_strides.stride[kOutputSlot];
    const int64_t first_row = rows.start * tiling_.row_strides.stride[kOutputSlot];
    std::byte* out = out_ + (offsets[kOutputSlot] + first_row + columns.start) * out_item_size_;
    const bool in_place = narrow_ == nullptr && out_pitch <= INT_MAX;
    const int64_t pitch = in_place ? out_pitch : buffers.sums.make_room(rows.count, columns.count);
    T* sums = in_place ? reinterpret_cast<T*>(out) : buffers.sums.data();

    if (addend_) addend_->copy(offsets, rows, columns, sums, pitch);
    if (tiling_.depth.length == 0) scale_addend(rows, columns, sums, pitch);
    for (int64_t k = 0; k * tiling_.depth.part < tiling_.depth.length; ++k) {
      const Range depth = part_of(tiling_.depth, k);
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

  // The whole result, if there is nothing to multiply.
  void scale_addend(Range rows, Range columns, T* sums, int64_t pitch) const {
    for (int64_t r = 0; r < rows.count; ++r) {
      for (T& sum : std::span(sums + r * pitch, columns.count)) sum = addend_ ? beta_ * sum : 0;
    }
  }

  Tiling tiling_;
  Dense left_;
  Right right_;
  std::optional<Dense> addend_;
  T alpha_;
  T beta_;
  std::byte* out_ = nullptr;
  int out_item_size_ = 0;
  Converter narrow_ = nullptr;
};

}  // namespace

void run(const MatmulJob& job, const Queue& queue) {
  if (job.quantization) return queue.dispatch(TiledMatmul<float, Quantized>(job, Quantized(job)));
  const mx::array& b = *job.arrays[kRightSlot];
  const Type domain = float_domain(job.arrays[kOutputSlot]->dtype());
  const Dense right(b, kRightSlot, b.shape(-2) > 1 ? b.strides(-2) : 0, domain);
  if (domain == Type::f64) return queue.dispatch(TiledMatmul<double, Dense>(job, right));
  queue.dispatch(TiledMatmul<float, Dense>(job, right));
}

}  // namespace ax::cpu
