// The inner loops, compiled once for each instruction set. They see only contiguous blocks that
// fit in the first-level cache. A function is compiled for its domain type alone and conversions
// are loops of their own, so code grows with functions plus types, not with their product.
#pragma once

#include <cstdint>

#include "cpu/loss_kernels.h"
#include "math/reduction.h"

namespace ax {
enum class Map : uint32_t;
}

namespace ax::cpu {

// Kernels take a multiple of this many elements: the lanes of the widest vector.
constexpr int kPack = 16;

using MapKernel = void (*)(const void* const* operands, void* out, int64_t n);
using Converter = void (*)(const void* from, void* to, int64_t n);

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

struct Kernels {
  const char* isa;
  MapKernel (*map)(Map map, Type domain);
  // logical_not from this type straight to bool; null for all but the commonest.
  MapKernel (*zero_test)(Type type);
  Converter (*converter)(Type from, Type to);  // null if the types are the same
  ReducerKernels (*reducer)(Reducer reducer, Type accumulator);
  LossKernels (*loss)(Loss loss, Type domain);
};

// The kernels of the best instruction set that the processor has, or of AXPBY_CPU_ISA's.
const Kernels& kernels();

}  // namespace ax::cpu
