// The names of the reductions, and of the reducers that kernels compute them with.
#pragma once

#include "math/types.h"

// clang-format off

// Rows are X(name, state), where V holds floats and W 64-bit unsigned integers.
#define AX_FLOAT_REDUCERS(X)                                \
  X(sum, math::KahanSum<V>)                                 \
  X(prod, math::Product<V>)                                 \
  X(min, math::Extreme<V, false>)                           \
  X(max, math::Extreme<V, true>)                            \
  X(all, math::Logical<V, false>)                           \
  X(any, math::Logical<V, true>)                            \
  X(moments, math::Moments<V>)                              \
  X(mean_and_moments, math::MeanAndMoments<V>)              \
  X(logsumexp, math::LogSumExp<V>)

#define AX_INTEGER_REDUCERS(X)                              \
  X(sum_integer, math::Wrapping<W, false>)                  \
  X(prod_integer, math::Wrapping<W, true>)                  \
  X(min_signed, math::IntegerExtreme<W, false, true>)       \
  X(max_signed, math::IntegerExtreme<W, true, true>)        \
  X(min_unsigned, math::IntegerExtreme<W, false, false>)    \
  X(max_unsigned, math::IntegerExtreme<W, true, false>)     \
  X(all_integer, math::Logical<W, false>)                   \
  X(any_integer, math::Logical<W, true>)

#define AX_COMPLEX_REDUCERS(X) X(sum_complex, math::ComplexSum<V>)

// clang-format on

namespace ax {

#define AX_REDUCER_NAME(name, ...) name,
enum class Reducer : uint32_t {
  AX_FLOAT_REDUCERS(AX_REDUCER_NAME) AX_INTEGER_REDUCERS(AX_REDUCER_NAME)
      AX_COMPLEX_REDUCERS(AX_REDUCER_NAME)
};

enum class Reduction : uint32_t {
  sum,
  mean,
  prod,
  min,
  max,
  all,
  any,
  var,
  std_dev,
  logsumexp,
  moments,  // the mean and the variance
  // What gradients are made from. Unlike the results above, these lose nothing to rounding:
  centering,  // mean - center, the variance, and center: a float near the mean
  softmax,    // the sum of exp(x - shift), and shift
  factors,    // a product's mantissa, and its packed scale
};

// The most operands that a reduction's program takes, and the most results that it has.
AX_CONST int kReduceOperands = kMaxOperands;
AX_CONST int kMaxResults = 3;

AX_FN constexpr int results_of(Reduction reduction) {
  return reduction == Reduction::centering ? 3 : reduction >= Reduction::moments ? 2 : 1;
}

// The most terms that a reducer takes in one step. What a step does to keep its state accurate is
// shared among them.
AX_CONST int kStepTerms = 8;

// The most numbers in a state.
AX_CONST int kMaxStateFields = 7;

}  // namespace ax
