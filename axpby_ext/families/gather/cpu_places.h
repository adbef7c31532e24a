// From indices to places on the axis. Loops are compiled for each size of index, and know only
// those that are places as they stand. Signs and modes are dealt with out of line.
#pragma once

#include "families/gather/cpu_patch.h"

namespace ax::cpu {

constexpr int64_t kOutside = -1;

class Indices {
 public:
  explicit Indices(const Indexing& job)
      : elements_(*job.indices), length_(job.length), clip_(job.clip) {
    const int digits = 8 * elements_.item_size() - (is_signed_integer(elements_.type) ? 1 : 0);
    plain_ = digits < 63 ? std::min(length_, int64_t{1} << digits) : length_;
  }

  // Calls `row(r)` for each row of a patch, and what that returns with each column and its place,
  // or kOutside.
  template <class F>
  void for_each(const Patch& patch, F row) const {
    visit_size(elements_.item_size(), [&]<class U>(U) { for_each_as<U>(patch, row); });
  }

  // The places of the patch's rows, where one index picks each.
  void row_places(const Patch& patch, int64_t* places) const;

 private:
  template <class U, class F>
  void for_each_as(const Patch& patch, F row) const {
    const Sheet sheet = elements_.sheet(patch, kIndexSlot);
    const int64_t columns = patch.columns.size;
    const auto plain = static_cast<uint64_t>(plain_);
    for (int64_t r = 0; r < patch.rows.size; ++r) {
      sheet.prefetch_after(r, columns);
      const U* index = sheet.row<U>(r);
      const auto pick = row(r);
      for (int64_t c = 0; c < columns; ++c) {
        const uint64_t bits = index[c * sheet.step];
        if (bits < plain) [[likely]] {
          pick(c, static_cast<int64_t>(bits));
        } else {
          pick(c, resolve(bits));
        }
      }
    }
  }

  [[nodiscard, gnu::pure]] int64_t resolve(uint64_t bits) const;

  Elements elements_;
  int64_t length_;
  bool clip_;
  int64_t plain_;  // bits below this are a place
};

}  // namespace ax::cpu
