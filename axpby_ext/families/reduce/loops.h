// The inner loops of the reducers in math/reducers.h.
#pragma once

#include "math/maps.h"
#include "math/reduction.h"
#include "runtime/cpu/loops.h"

namespace ax::cpu {

// A reducer's states, one for each lane, stored field by field: `pitch` numbers apart.
struct States {
  void* first;
  int64_t pitch;
};

// Rows of elements, which a kernel may read or only ask the memory for.
struct Rows {
  uintptr_t first;
  int64_t pitch;  // in bytes
  int64_t item_size;
};

// The functions of math/reducers.h, for `n` lanes. With each step, `step` has the memory fetch the
// next `n` elements of kStepTerms `upcoming` rows, which need not exist.
struct ReducerKernels {
  using Step = void (*)(States states, Rows terms, Rows upcoming, int64_t rows, int64_t n);

  void (*start)(States states, int64_t n);
  Step step;
  void (*merge)(States states, States others, int64_t n);
  void (*finish)(States states, Reduction reduction, double divisor, void* const* results,
                 int64_t n);
  // A step that loads elements of this type and maps them itself; null for all but the commonest.
  Step (*fused_step)(Map map, Type type);
};

using FindReducerKernels = ReducerKernels (*)(Reducer reducer, Type accumulator);

AX_DECLARE_LOOPS(FindReducerKernels, reduce_loops)

}  // namespace ax::cpu
