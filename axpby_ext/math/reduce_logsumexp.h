// logsumexp in one pass (online softmax), as max + log1p(the sum of exp(x - max) over all the other
// terms).
#pragma once

#include "math/exp.h"
#include "math/log.h"
#include "math/reduce_moments.h"

namespace ax {
namespace math {

// exp(x) for x <= 0, and 1 above. Exactly 1 at 0.
template <class V>
AX_FN V exp_nonpositive(V x) {
  return exp(at_most(x, V{}));
}

#if defined(__CUDA_ARCH__)
// The GPU's exp2, good to 2 ULP, corrected for the rounding of its argument. Subnormals are 0.
template <>
AX_FN float exp_nonpositive<float>(float x) {
  const float bounded = clamp(x, kExpLowest, 0.0f);
  const float exponent = bounded * kLog2E;
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(exponent));
  return fmadd(y, fmadd(exponent, -kLn2Low, fmadd(exponent, -kLn2, bounded)), y);
}
#endif

// `sum_exp` is the sum of exp(x - level_of(max)) over the terms other than one that equals max. A
// NaN term makes it NaN, whatever becomes of max.
template <class V>
struct LogSumExp {
  V max;
  KahanSum<V> sum_exp;
};

// A whole number, so the sum is rescaled only by factors of e or more: the errors of rescaling fade
// instead of piling up, even when the terms creep upwards.
template <class V>
AX_FN V level_of(V max) {
  return finite_or(ceil(max), within(max, kLargest));
}

template <class V>
AX_FN KahanSum<V> sum_exp_at(LogSumExp<V> s, V level) {
  const V scale = exp_nonpositive(level_of(s.max) - level);
  return {s.sum_exp.high * scale, s.sum_exp.low * scale};
}

template <class V>
AX_FN LogSumExp<V> start(LogSumExp<V> s) {
  return {V{} - infinity(), start(s.sum_exp)};
}

template <class V>
AX_FN LogSumExp<V> step(LogSumExp<V> s, Terms<V> x) {
  V max = s.max;
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    if (i >= x.count) continue;
    const V term = x.at[i];
    x.at[i] = at_most(term, max);
    max = at_least(term, max);
  }
  const V level = level_of(max);
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    if (i < x.count) x.at[i] = exp_nonpositive(x.at[i] - level);
  }
  return {max, step(sum_exp_at(s, level), x)};
}

template <class V>
AX_FN LogSumExp<V> merge(LogSumExp<V> a, LogSumExp<V> b) {
  const V max = at_least(a.max, b.max);
  const V level = level_of(max);
  const KahanSum<V> sum_exp = merge(sum_exp_at(a, level), sum_exp_at(b, level));
  return {max, plus(sum_exp, exp_nonpositive(at_most(a.max, b.max) - level))};
}

// The sum of exp(x - max) over all the terms but one that equals max.
template <class V>
AX_FN V others_of(LogSumExp<V> s) {
  return value_of(s.sum_exp) * exp(finite_or_zero(level_of(s.max) - s.max));
}

template <class V>
AX_FN Results<V> finish(LogSumExp<V> s, Reduction reduction, V) {
  const V others = others_of(s);
  if (reduction == Reduction::logsumexp) return only(s.max + log1p(others));
  const V shift = where(s.max == -infinity(), V{}, s.max);
  return {{others + 1.0f, shift, shift}};
}

// g * exp(x - shift), without the rounding of the difference. It is g where both are infinite.
template <class V>
AX_FN V shifted_exp(V x, V g, V shift) {
  const V difference = where(x == shift, V{}, x - shift);
  return times_exp(g, difference) * (error_of_sum(x, -shift, difference) + 1.0f);
}

}  // namespace math
}  // namespace ax
