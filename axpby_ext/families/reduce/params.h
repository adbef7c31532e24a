// The entry points, constants and parameters of the reduce kernels.
#pragma once

#include "families/map/params.h"
#include "math/reduction.h"

#define AX_REDUCE_KERNELS(X) X(reduce_32) X(reduce_64) X(reduce_partials) X(reduce_fill)

namespace ax {
namespace gpu {

// Elements in a load, where a reduction's loads are vectors.
AX_CONST int kReduceRun = 4;

// Partial states that a thread loads before it merges them.
AX_CONST int kPartialsInFlight = 4;

// The operands and the program's output have their usual slots among the types, and this one
// follows.
AX_CONST int kResultSlot = kFirstOutput + 1;

enum class Destination : uint32_t {
  results,
  partials,  // the states, word by word, for reduce_partials
  atomics,   // results that reduce_fill has started
};

AX_DEFINE_CONSTANTS(AX_REDUCE_CONSTANTS)

// A unit is what one load gives: a result, or kReduceRun neighbours if vectors run across results.
// Threads form subgroups of 2^subgroup_bits, in which 2^across_bits neighbours take as many units
// and the rest take later steps of the same ones. A threadgroup is a tile of subgroups, for one
// part of the steps.
struct ReduceParams {
  int64_t units;
  int64_t steps;
  int64_t part_steps;
  int64_t parts;
  int64_t loose;  // elements in a last row that is not full
  Divisor tiles;
  int32_t across_bits;
  int32_t subgroup_bits;
  int32_t leader;        // the slot by which ragged rows are aligned
  int32_t misalignment;  // of its first element, in elements
  float divisor;
  uint32_t padding;
  float numbers[kMaxNumbers];
  // Kept, then reduced; either may be one dimension of size 1.
  WalkDim dims[AX_IN_USE(spec::rank() + spec::reduced_rank(), kWalkDims + 2)];
};

struct FillParams {
  int64_t words;
  uint64_t value;
};

}  // namespace gpu
}  // namespace ax
