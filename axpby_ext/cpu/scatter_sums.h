// Adds a scatter's picks to the sums of some of its cells.
#pragma once

#include "cpu/gather_places.h"

namespace ax::cpu {

// Converts `n` elements, any number of them, or copies them if `convert` is null.
void convert_run(Converter convert, const Elements& from, const Elements& to, int64_t n);

class Adder {
 public:
  explicit Adder(const ScatterJob& job);

  // `stride` leads along a lane of `sums`. Picks outside the first `count` sums are left out.
  void add(const Stretch& picks, int64_t stride, std::byte* sums, int64_t count) const;

 private:
  template <class T>
  void add_elements(const Patch& patch, int64_t stride, T* sums, int64_t count) const;

  template <class T>
  void add_rows(const Patch& patch, int64_t stride, T* sums, int64_t count) const;

  // At most a block of the list, as contiguous terms of the sums' type.
  const std::byte* terms(Sheet values, int64_t columns, int64_t rows,
                         std::array<Block, 2>& scratch) const;

  Indices indices_;
  Elements list_;
  Type sum_type_;
  Converter widen_;
};

}  // namespace ax::cpu
