// How a GPU's threads share a reduction. That depends on the arrays and on the number of the GPU's
// cores, and so do the results' last bits.
#pragma once

#include "families/reduce/params.h"
#include "families/reduce/plan.h"
#include "runtime/gpu/queue.h"

namespace ax::gpu {

struct Subgroup {
  int64_t across;     // neighbouring units
  int64_t rows;       // threads that share a unit
  int64_t parts = 1;  // of each unit's steps, each for a subgroup of its own

  [[nodiscard]] bool is_whole_group() const { return across * rows == kThreads; }
  [[nodiscard]] int64_t tiles(int64_t units) const { return ceil_div(units, kThreads / rows); }
};

// What a launch has to read. families/reduce/params.h says what units and steps are.
struct Workload {
  int64_t units;
  int64_t neighbours;  // units that lie side by side in memory
  int64_t steps;
  int64_t load_bytes;
  int64_t state_words;
  bool folded;  // then a second launch follows in any case
};

Subgroup choose_subgroup(const Workload& work, const Hardware& hardware);

// For the second launch, which merges the partial states.
Subgroup choose_merging_subgroup(int64_t results, int64_t parts);

// The loads that a thread has in flight, if its subgroup has this many steps.
int64_t choose_depth(Subgroup subgroup, int64_t steps);

// How many rows of a matrix to read as one, so that loads are vectors and a subgroup's fill whole
// cache lines. Each brings partial results of its own, so few columns settle for the vectors.
int64_t choose_fold(const ReduceJob& job);

}  // namespace ax::gpu
