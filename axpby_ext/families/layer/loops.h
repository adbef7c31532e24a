// The inner loops of the layers. Each takes one row, which it reads from memory once.
#pragma once

#include "math/norm.h"
#include "math/rotary.h"
#include "runtime/cpu/loops.h"

namespace ax::cpu {

// What a thread's rows have in common. The arrays are of float, or of double for float64 rows.
struct LayerContext {
  int64_t width;
  int64_t dims;
  Norm norm;
  Pairing pairing;
  double eps;
  const void* gains;
  const void* biases;  // for layer norm
  // Of each pair. For neighbours, of each feature, and the first of a pair has the sine negated.
  const void* cos;
  const void* sin;
  void* between;      // a row between the norm and the rotation
  void* weight_sums;  // these two may be null
  void* bias_sums;
};

struct LayerKernels {
  // to = from + offset, in the context's type.
  void (*widen)(const void* from, double offset, void* to, int64_t n);
  void (*forward)(const LayerContext& context, const void* input, void* result);
  void (*backward)(const LayerContext& context, const void* input, const void* cotangent,
                   void* gradient);
  // For `n` rates in quarter turns, each in two parts. All four arrays are padded to a pack.
  void (*rotations)(int64_t position, const void* high, const void* low, double gain, void* cos,
                    void* sin, int64_t n);
};

using FindLayerKernels = LayerKernels (*)(Type type);

AX_DECLARE_LOOPS(FindLayerKernels, layer_loops)

}  // namespace ax::cpu
