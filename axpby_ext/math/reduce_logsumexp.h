// logsumexp in one pass, as top + log1p(the sum of exp(x - top) over all the other terms).
#pragma once

#include "math/exp.h"
#include "math/log.h"
#include "math/reduce_moments.h"

namespace ax {
namespace math {

// exp(x) for x <= 0, and 1 above. Exactly 1 at 0.
template <class V>
AX_FN V decay(V x) {
  return exp(at_most(x, V{}));
}

#if defined(__CUDA_ARCH__)
// The GPU's exp2, good to 2 ULP, corrected for the rounding of its argument. Subnormals are 0.
template <>
AX_FN float decay<float>(float x) {
  const float bounded = clamp(x, kExpLowest, 0.0f);
  const float octaves = bounded * kLog2E;
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(octaves));
  return fmadd(y, fmadd(octaves, -kLn2Low, fmadd(octaves, -kLn2, bounded)), y);
}
#endif

// `rest` is the sum of exp(x - level_of(top)) over the terms other than one that equals top. A NaN
// term makes it NaN, whatever becomes of top.
template <class V>
struct LogTotal {
  V top;
  Total<V> rest;
};

// A whole number, so the sum is rescaled only by factors of e or more: the errors of rescaling fade
// instead of piling up, even when the terms creep upwards.
template <class V>
AX_FN V level_of(V top) {
  return finite_or(ceil(top), within(top, kLargest));
}

template <class V>
AX_FN Total<V> rest_at(LogTotal<V> s, V level) {
  const V scale = decay(level_of(s.top) - level);
  return {s.rest.high * scale, s.rest.low * scale};
}

template <class V>
AX_FN LogTotal<V> start(LogTotal<V> s) {
  return {V{} - infinity(), start(s.rest)};
}

template <class V>
AX_FN LogTotal<V> step(LogTotal<V> s, Terms<V> x) {
  V top = s.top;
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    if (i >= x.count) continue;
    const V term = x.at[i];
    x.at[i] = at_most(term, top);
    top = at_least(term, top);
  }
  const V level = level_of(top);
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    if (i < x.count) x.at[i] = decay(x.at[i] - level);
  }
  return {top, step(rest_at(s, level), x)};
}

template <class V>
AX_FN LogTotal<V> merge(LogTotal<V> a, LogTotal<V> b) {
  const V top = at_least(a.top, b.top);
  const V level = level_of(top);
  const Total<V> rest = merge(rest_at(a, level), rest_at(b, level));
  return {top, plus(rest, decay(at_most(a.top, b.top) - level))};
}

// The sum of exp(x - top) over all the terms but one that equals top.
template <class V>
AX_FN V others_of(LogTotal<V> s) {
  return value_of(s.rest) * exp(finite_or_zero(level_of(s.top) - s.top));
}

template <class V>
AX_FN Results<V> finish(LogTotal<V> s, Reduction reduction, V) {
  const V others = others_of(s);
  if (reduction == Reduction::logsumexp) return only(s.top + log1p(others));
  const V shift = where(s.top == -infinity(), V{}, s.top);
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
