// The inner loops of the losses. They work on kPack lanes, each a row or a share of one. States,
// statistics and coefficients are those of math/softmax.h, stored field by field; logits and their
// second array come as panels of `n` numbers, lane after lane.
#pragma once

#include "math/loss.h"
#include "runtime/cpu/loops.h"

namespace ax::cpu {

// The fields of math::RowCoefficients.
constexpr int kCoefficientFields = 13;

struct LossKernels {
  // `given` is what the states start from: the scales, or for a second pass a math::Mixture.
  void (*read)(void* states, const void* logits, const void* second, int64_t n, const void* given);
  void (*merge)(void* states, const void* others);
  void (*finish)(const void* states, void* statistics);
  void (*gradient)(const void* coefs, const void* logits, const void* second, void* out, int64_t n,
                   double keep, bool of_second);
  // One picked class in each lane. `own` has the sum of its cotangents, and gets its gradient.
  void (*picked_gradient)(const void* coefs, const void* log_p, double weight, void* own);
};

using FindLossKernels = LossKernels (*)(Loss loss, Type domain);

AX_DECLARE_LOOPS(FindLossKernels, loss_loops)

}  // namespace ax::cpu
