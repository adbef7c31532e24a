// By forward substitution: a sixtieth of the work of matmuls, and more exact. A BLAS may add every
// other term first, and with a repeated key those all have one sign.
#include <algorithm>
#include <array>

#include "families/matmul/cpu.h"
#include "families/matmul/params.h"
#include "runtime/cpu/pool.h"

namespace ax::cpu {
namespace {

class Inverses {
 public:
  explicit Inverses(const InverseJob& job)
      : lower_(job.lower->data<float>()),
        shape_(job.lower->shape()),
        strides_(job.lower->strides()),
        size_(shape_.back()),
        count_(static_cast<int64_t>(job.out->size()) / size_ / size_),
        out_(const_cast<mx::array*>(job.out)->data<float>()) {}

  void operator()() const {
    parallel_for(count_, threads_for(count_ * size_ * size_), [this](int64_t i) { invert(i); });
  }

 private:
  [[nodiscard]] const float* matrix(int64_t index) const {
    const float* first = lower_;
    for (auto axis = std::ssize(shape_) - 3; axis >= 0; index /= shape_[axis--])
      first += index % shape_[axis] * strides_[axis];
    return first;
  }

  void invert(int64_t index) const {
    const float* lower = matrix(index);
    float* found = out_ + index * size_ * size_;
    for (int64_t row = 0; row < size_; ++row) {
      std::array<float, gpu::kMostChunk> sums{};
      sums[row] = 1;
      for (int64_t i = 0; i < row; ++i) {
        const float factor = lower[row * strides_[strides_.size() - 2] + i * strides_.back()];
        for (int64_t column = 0; column <= i; ++column)
          sums[column] -= factor * found[i * size_ + column];
      }
      std::copy_n(sums.begin(), size_, found + row * size_);
    }
  }

  const float* lower_;
  mx::Shape shape_;
  mx::Strides strides_;
  int64_t size_;
  int64_t count_;
  float* out_;
};

}  // namespace

void run(const InverseJob& job, const Queue& queue) { queue.dispatch(Inverses(job)); }

}  // namespace ax::cpu
