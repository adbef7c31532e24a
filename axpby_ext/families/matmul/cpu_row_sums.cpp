#include <algorithm>
#include <limits>

#include "core/dtypes.h"
#include "families/matmul/cpu.h"
#include "families/matmul/cpu_operands.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/view.h"

namespace ax::cpu {
namespace {

constexpr int64_t kRowsInTask = 16;

// T is the type of the sums.
template <class T>
class RowSums {
 public:
  RowSums(const RowSumJob& job, Type domain)
      : table_(*job.table, 0, job.table->strides(0), domain),
        table_rows_(job.table->shape(0)),
        places_(job.places->data<uint32_t>()),
        place_strides_(job.places->strides()),
        terms_(job.places->shape(1)),
        rows_(job.out->shape(0)),
        width_(job.out->shape(1)),
        out_(const_cast<mx::array*>(job.out)->data<std::byte>()),
        item_size_(static_cast<int>(job.out->itemsize())),
        narrow_(converters()(domain, type_of(*job.out))) {}

  void operator()() const {
    const int threads = threads_for(rows_ * terms_ * width_);
    parallel_for(ceil_div(rows_, kRowsInTask), threads, [this](int64_t task) {
      for (int64_t row = task * kRowsInTask; row < std::min((task + 1) * kRowsInTask, rows_);
           ++row) {
        for (int64_t column = 0; column < width_; column += kBlock)
          sum(row, {column, std::min(kBlock, width_ - column)});
      }
    });
  }

 private:
  void sum(int64_t row, Range columns) const {
    std::array<T, kBlock> sums;
    std::array<T, kBlock> term;
    for (int64_t j = 0; j < terms_; ++j) {
      const int64_t place = places_[row * place_strides_[0] + j * place_strides_[1]];
      T* to = j == 0 ? sums.data() : term.data();
      if (place < table_rows_) {
        table_.copy({}, {place, 1}, columns, to, kBlock);
      } else {
        std::fill_n(to, columns.count, std::numeric_limits<T>::quiet_NaN());
      }
      for (int64_t c = 0; j > 0 && c < columns.count; ++c) sums[c] += term[c];
    }
    convert_line(narrow_, reinterpret_cast<const std::byte*>(sums.data()), sizeof(T),
                 out_ + (row * width_ + columns.start) * item_size_, item_size_, columns.count);
  }

  Dense table_;
  int64_t table_rows_;
  const uint32_t* places_;
  mx::Strides place_strides_;
  int64_t terms_;
  int64_t rows_;
  int64_t width_;
  std::byte* out_;
  int item_size_;
  Converter narrow_;
};

}  // namespace

void run(const RowSumJob& job, const Queue& queue) {
  const Type domain = float_domain(job.out->dtype());
  if (domain == Type::f64) return queue.dispatch(RowSums<double>(job, domain));
  queue.dispatch(RowSums<float>(job, domain));
}

}  // namespace ax::cpu
