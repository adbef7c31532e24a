// The arrays of a loss, read as the type that it computes in.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "families/loss/plan.h"
#include "runtime/cpu/view.h"

namespace ax::cpu {

template <class T>
constexpr Type kTypeOf = std::is_same_v<T, double>  ? Type::f64
                         : std::is_same_v<T, float> ? Type::f32
                                                    : Type::i64;

// With no converter, the two types have one size.
template <class From, class To>
void convert_pack(Converter converter, const std::array<From, kPack>& from,
                  std::array<To, kPack>& to) {
  if (converter != nullptr) return converter(from.data(), to.data(), kPack);
  std::memcpy(to.data(), from.data(), std::min(sizeof(from), sizeof(to)));
}

template <class T>
class Source {
 public:
  Source(const LossJob& job, Role role)
      : slot_(slot_of(role)), stride_(job.classes.stride[slot_]), classes_(job.classes.size) {
    const mx::array* array = job.arrays[role];
    if (array == nullptr || array->size() == 0) return;
    Dims dims = job.rows;
    dims.insert(dims.begin(), job.classes);
    view_ = View(*array, dims, slot_);
    widen_ = converters()(type_of(*array), kTypeOf<T>);
    if (!job.rows.empty()) rows_ = only_slot(job.rows, slot_);
  }

  explicit operator bool() const { return view_.item_size() != 0; }

  // Whether a row's neighbours in memory are other rows. Read alone, it wastes most of each line.
  [[nodiscard]] bool is_transposed() const {
    return stride_ > 1 && !rows_.empty() && rows_[0].size > 1 && rows_[0].stride[0] == 1;
  }

  [[nodiscard]] int item_size() const { return view_.item_size(); }

  // If it is transposed, `read` takes these rows from a copy from now on, and can take no others.
  void hold_band(int64_t first, int64_t count) {
    if (!is_transposed()) return;
    const int64_t row_bytes = classes_ * item_size();
    band_.resize(std::max<size_t>(band_.size(), count * row_bytes));
    band_start_ = first * classes_;
    for (int64_t row = first, n = 0; row < first + count; row += n) {
      n = std::min(first + count - row, rows_[0].size - row % rows_[0].size);
      transpose(view_.at(offsets_at(rows_, row)[0]), stride_, n, classes_, item_size(),
                &band_[(row - first) * row_bytes], classes_);
    }
  }

  // The offset of element `i` of the row that has these offsets.
  [[nodiscard]] int64_t offset_of(const std::array<int64_t, kSlots>& row, int64_t i) const {
    return row[slot_] + i * stride_;
  }

  // `n` elements from `step` on, in `to` or where they are.
  const T* read(int64_t step, int64_t n, T* to) const {
    Block block;
    std::byte* scratch = widen_ != nullptr ? block.bytes : reinterpret_cast<std::byte*>(to);
    const std::byte* raw =
        band_.empty() ? view_.read(step, n, scratch) : &band_[(step - band_start_) * item_size()];
    if (n % kPack != 0) raw = pad_to_pack(raw, n, view_.item_size(), scratch);
    if (widen_ == nullptr) return reinterpret_cast<const T*>(raw);
    widen_(raw, to, round_up(n, kPack));
    return to;
  }

  // Calls `take(item, element)` for each item, with the element at `offset_of(item)`.
  template <class Item, class OffsetOf, class Take>
  void gather(std::span<Item> items, OffsetOf offset_of, Take take) const {
    visit_size(view_.item_size(), [&]<class U>(U) {
      for (size_t first = 0; first < items.size(); first += kPack) {
        const auto pack = items.subspan(first, std::min<size_t>(kPack, items.size() - first));
        std::array<U, kPack> raw{};
        for (size_t i = 0; i < pack.size(); ++i) {
          raw[i] = *reinterpret_cast<const U*>(view_.at(offset_of(pack[i])));
        }
        std::array<T, kPack> values{};
        convert_pack(widen_, raw, values);
        for (size_t i = 0; i < pack.size(); ++i) take(pack[i], values[i]);
      }
    });
  }

 private:
  int slot_;
  int64_t stride_;
  int64_t classes_;
  Dims rows_;
  View view_;
  Converter widen_ = nullptr;
  std::vector<std::byte> band_;
  int64_t band_start_ = 0;
};

}  // namespace ax::cpu
