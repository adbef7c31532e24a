// The arrays of a loss, read as the type that it computes in.
#pragma once

#include <algorithm>
#include <cstring>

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
  Source(const LossJob& job, Role role) : slot_(slot_of(role)), stride_(job.classes.stride[slot_]) {
    const mx::array* array = job.arrays[role];
    if (array == nullptr || array->size() == 0) return;
    Dims dims = job.rows;
    dims.insert(dims.begin(), job.classes);
    view_ = View(*array, dims, slot_);
    widen_ = converters()(type_of(*array), kTypeOf<T>);
  }

  explicit operator bool() const { return view_.item_size() != 0; }

  // The offset of element `i` of the row that has these offsets.
  [[nodiscard]] int64_t offset_of(const std::array<int64_t, kSlots>& row, int64_t i) const {
    return row[slot_] + i * stride_;
  }

  // `n` elements from `step` on, in `to` or where they are.
  const T* read(int64_t step, int64_t n, T* to) const {
    Block block;
    std::byte* scratch = widen_ != nullptr ? block.bytes : reinterpret_cast<std::byte*>(to);
    const std::byte* raw = view_.read(step, n, scratch);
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
  View view_;
  Converter widen_ = nullptr;
};

}  // namespace ax::cpu
