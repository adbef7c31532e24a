// Gathers and scatters go through a walk in patches, and through each in two steps: from indices
// to offsets, then from offsets to elements. So code grows with index types plus element types.
#pragma once

#include <algorithm>

#include "cpu/memory.h"
#include "cpu/view.h"
#include "layout/gather.h"

namespace ax::cpu {

using Offsets = std::array<int64_t, kSlots>;

// The offset of an index that is out of range.
constexpr int64_t kOutside = INT64_MIN;

// Shorter rows are quicker to take element by element.
constexpr int64_t kMinRow = 8;

inline bool goes_by_rows(const Dims& picks) {
  return picks_whole_rows(picks) && picks[0].size >= kMinRow;
}

// Calls `f` with a zero of the unsigned type of this size.
template <class F>
void with_word_of_size(int item_size, F f) {
  item_size == 1   ? f(uint8_t{})
  : item_size == 2 ? f(uint16_t{})
  : item_size == 4 ? f(uint32_t{})
                   : f(uint64_t{});
}

// Where one array's part of a patch lies.
struct Sheet {
  std::byte* start;
  int item_size;
  int64_t step;   // in elements, from column to column
  int64_t pitch;  // and from row to row

  template <class T = std::byte>
  [[nodiscard]] T* row(int64_t r) const {
    return reinterpret_cast<T*>(start + r * pitch * item_size);
  }

  // Asks for a later row, if rows are too short and far apart for the hardware to predict.
  void prefetch_after(int64_t r, int64_t columns) const {
    constexpr int64_t kRowsAhead = 12;
    constexpr int64_t kLongRow = 1024;
    const int64_t bytes = columns * item_size;
    if (step != 1 || bytes > kLongRow || pitch * item_size < bytes + 2 * kCacheLine) return;
    // An integer, since the row may lie past the end of the array.
    const uintptr_t first = reinterpret_cast<uintptr_t>(row(r)) + kRowsAhead * pitch * item_size;
    for (uintptr_t line = first - first % kCacheLine; line < first + bytes; line += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(line));  // NOLINT(performance-no-int-to-ptr)
    }
  }
};

// Consecutive steps of a walk that form a rectangle.
struct Patch {
  Offsets start;
  Dim columns;
  Dim rows;

  [[nodiscard]] int64_t size() const { return columns.size * rows.size; }

  // The first column, as a row.
  [[nodiscard]] Patch heads() const { return {start, rows, Dim{}}; }
};

// An array's memory. It does not keep the array alive.
struct Elements {
  std::byte* data;
  Type type;

  Elements(std::byte* data, Type type) : data(data), type(type) {}
  explicit Elements(const mx::array& a)
      : data(a.size() != 0 ? const_cast<std::byte*>(a.data<std::byte>()) : nullptr),
        type(type_of(a)) {}

  [[nodiscard]] int item_size() const { return size_of(type); }
  [[nodiscard]] std::byte* at(int64_t offset) const { return data + offset * item_size(); }
  [[nodiscard]] Sheet sheet(int64_t offset, int64_t step, int64_t pitch) const {
    return {at(offset), item_size(), step, pitch};
  }
  [[nodiscard]] Sheet sheet(const Patch& patch, int slot) const {
    return sheet(patch.start[slot], patch.columns.stride[slot], patch.rows.stride[slot]);
  }
};

void copy(const Sheet& from, const Sheet& to, int64_t columns, int64_t rows);

// Some steps of a walk whose offsets count from `origin`.
struct Stretch {
  const Dims& dims;
  int64_t begin;
  int64_t end;
  Offsets origin{};

  // The patch at `step`, of at most `most` elements.
  [[nodiscard]] Patch patch_at(int64_t step, int64_t most) const;

  template <class F>
  void for_each_patch(int64_t most, F f) const {
    for (int64_t step = begin; step < end;) {
      const Patch patch = patch_at(step, most);
      f(patch);
      step += patch.size();
    }
  }
};

// Turns indices into offsets.
class Locator {
 public:
  explicit Locator(const Indexing& job)
      : indices_(*job.indices), length_(job.length), clip_(job.clip) {}

  // For each pick, its lane's offset in `slot` plus `stride` times its place, or kOutside.
  void locate(const Patch& patch, int slot, int64_t stride, int64_t* offsets) const;

 private:
  template <class I, bool kClip>
  void locate_as(const Patch& patch, int slot, int64_t stride, int64_t* offsets) const;

  Elements indices_;
  int64_t length_;
  bool clip_;
};

}  // namespace ax::cpu
