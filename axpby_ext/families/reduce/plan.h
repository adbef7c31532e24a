// The plan of a reduction: which dimensions are kept and which reduced, and how they lie in memory.
#pragma once

#include "core/dims.h"
#include "core/limits.h"
#include "families/map/program.h"
#include "math/reduction.h"

namespace ax {

// Threadgroups that a reduction aims for. More even out the load, but leave more to merge.
AX_LIMIT(reduce_groups, kFromHardware)
// The fewest terms that repay a partial result: of a GPU thread, and of a lane on the CPU.
AX_LIMIT(min_thread_terms, 32)
AX_LIMIT(min_lane_terms, 512)
// The fewest elements of a CPU reduction's task. Its results' last bits depend on it.
AX_LIMIT(reduce_grain, 1 << 16)

// reduction(program(operands)), with the operands broadcast together.
struct ReduceJob {
  Reduction reduction;
  Program program;   // of one output
  Type domain;       // the type that operands are converted to and the program computes in
  Type accumulator;  // the type that the reducer takes: f32, f64, c64, i64 or u64
  std::array<const mx::array*, kReduceOperands> operands{};  // null past the program's inputs
  std::array<const mx::array*, kMaxResults> results{};       // row-major, and all of one type
  double ddof = 0;

  // Set by plan_loop. Both walks follow the memory of the operand in the slot `leader`.
  int leader = 0;
  Dims kept{};  // with the results' strides in kOutputSlot
  Dims reduced{};
  int64_t terms = 0;        // of each result; if 0, the operands have no memory
  bool along_rows = false;  // whether neighbours in memory belong to one result

  [[nodiscard]] Reducer reducer() const;

  // What a mean or a variance is divided by.
  [[nodiscard]] double divisor() const { return std::max(static_cast<double>(terms) - ddof, 0.0); }
};

// `shape` is that of the operands broadcast together, and `axes` count back from its end: -1 is the
// last. There must be at least one result.
void plan_loop(ReduceJob& job, const mx::Shape& shape, std::span<const int> axes);

// Whether the next row starts about where one ends: the reduced dimension follows the first kept
// one in memory, before any other.
bool rows_are_adjacent(const ReduceJob& job);

// The bytes of a reducer's state, and of each of its fields.
struct StateSize {
  int bytes;
  int field;
};

StateSize state_size(Reducer reducer, Type accumulator);

}  // namespace ax
