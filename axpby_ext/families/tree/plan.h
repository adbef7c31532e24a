// The plans of ops on many arrays at once.
#pragma once

#include "families/map/plan.h"
#include "families/reduce/plan.h"

namespace ax {

// Planned maps of one program, which share their inputs after the first `own`.
struct MapBatch {
  int own;
  std::vector<MapJob> jobs;
};

// How many leaves one launch takes, if each has `own` of the program's inputs to itself.
int leaves_in_launch(const Program& program, int own);

// The sum of the squared magnitudes of all elements. No leaf is empty.
struct SquaresJob {
  std::vector<const mx::array*> leaves;
  const mx::array* result;
};

// The planned sum of a leaf's squared magnitudes, into an array of one element.
ReduceJob sum_of_squares(const mx::array& leaf, const mx::array& result);

// The planned sum of a vector of partial sums.
ReduceJob sum_of(const mx::array& partials, const mx::array& result);

}  // namespace ax
