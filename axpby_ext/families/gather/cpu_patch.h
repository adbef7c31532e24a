// Gathers and scatters go through a walk in patches: rectangles in which every array has two
// strides.
#pragma once

#include <algorithm>

#include "families/gather/plan.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/view.h"

namespace ax::cpu {

using Offsets = std::array<int64_t, kSlots>;

// Shorter rows are quicker to take element by element.
constexpr int64_t kMinRow = 8;

// How far ahead rows are asked for, and how much of each: the hardware fetches the rest.
constexpr int64_t kRowsAhead = 4;
constexpr int64_t kPrefetchedBytes = 512;

inline bool goes_by_rows(const Dims& picks) {
  return picks_whole_rows(picks) && picks[0].size >= kMinRow;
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

  // Asks for the start of a row, which need not exist. GCC would drop a call to a function that
  // only prefetches.
  [[gnu::always_inline]] void prefetch(int64_t r, int64_t columns) const {
    if (step != 1) return;
    const uintptr_t first = reinterpret_cast<uintptr_t>(start) + r * pitch * item_size;
    const uintptr_t end = first + std::min(columns * item_size, kPrefetchedBytes);
    for (uintptr_t line = first - first % kCacheLine; line < end; line += kCacheLine) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    }
  }

  // Asks for a later row, if the gaps between rows would keep the hardware from predicting it.
  [[gnu::always_inline]] void prefetch_after(int64_t r, int64_t columns) const {
    if ((pitch - columns) * item_size > kCacheLine) prefetch(r + kRowsAhead, columns);
  }
};

// Consecutive steps of a walk that form a rectangle.
struct Patch {
  Offsets start;
  Dim columns;
  Dim rows;

  [[nodiscard]] int64_t size() const { return columns.size * rows.size; }

  [[nodiscard]] int64_t row_start(int64_t r, int slot) const {
    return start[slot] + r * rows.stride[slot];
  }

  // As a row.
  [[nodiscard]] Patch first_column() const { return {start, rows, Dim{}}; }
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

}  // namespace ax::cpu
