// Adds a scatter's picks to the sums of some of its cells.
#pragma once

#include "families/gather/cpu_places.h"

namespace ax::cpu {

// Converts `n` elements, any number of them, or copies them if `convert` is null.
void convert_run(Converter convert, const Elements& from, const Elements& to, int64_t n);

// The sums of some cells, which the picks' cell offsets lead to.
struct Sums {
  std::byte* data;
  int64_t count;
  int64_t stride;  // along a lane
  bool partial;    // whether they have only a part of each lane, so that many picks miss them
};

class Adder {
 public:
  explicit Adder(const ScatterJob& job);

  void add(const Stretch& picks, const Sums& sums) const;

 private:
  // The picks of a patch that fall among the sums.
  struct Hits {
    int64_t count;
    std::array<int64_t, kBlock> pick;
    std::array<int64_t, kBlock> cell;
  };

  void find_hits(const Patch& patch, const Sums& sums, Hits& hits) const;

  template <class T>
  void add_elements(const Patch& patch, const Sums& sums) const;

  template <class T>
  void add_rows(const Patch& patch, const Sums& sums) const;

  // At most a block of the list, as contiguous terms of the sums' type.
  const std::byte* terms(Sheet values, int64_t columns, int64_t rows,
                         std::array<Block, 2>& scratch) const;

  Indices indices_;
  Elements list_;
  Type sum_type_;
  Converter widen_;
};

}  // namespace ax::cpu
