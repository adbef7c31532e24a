// The plans of ops on many arrays at once.
#pragma once

#include "families/map/plan.h"
#include "families/reduce/plan.h"

namespace ax {

// Planned maps of one function, which share their operands past the second.
struct MapBatch {
  std::vector<MapJob> jobs;
};

// The sum of the squared magnitudes of all elements. No leaf is empty.
struct SquaresJob {
  std::vector<const mx::array*> leaves;
  const mx::array* result;
};

// The planned sum of a leaf's squared magnitudes, into an array of one element.
ReduceJob sum_of_squares(const mx::array& leaf, const mx::array& result);

// The planned sum of a vector of partial sums.
ReduceJob sum_of(const mx::array& partials, const mx::array& result);

// A view of one element of a vector that has memory.
mx::array element_of(const mx::array& vector, int64_t index);

}  // namespace ax
