// The mean and the variance in one pass: Welford's update, a step's terms at a time, and Chan's
// parallel variance to merge. Sums are of deviations from a center that follows the mean, so the
// squares have nothing to cancel.
#pragma once

#include "math/reduce_sum.h"

namespace ax {
namespace math {

template <class V>
struct Moments {
  V count;
  V center;  // always finite
  V deviations;
  KahanSum<V> squares;
};

template <class V>
AX_FN V finite_or(V x, V otherwise) {
  return where(abs(x) < infinity(), x, otherwise);
}

// The same terms about another center, with `squares` more that are not yet in the total.
template <class V>
AX_FN Moments<V> recenter(Moments<V> s, V center, V squares) {
  const V shift = center - s.center;
  const V deviations = fmadd(-s.count, shift, s.deviations);
  return {s.count, center, deviations,
          plus(s.squares, fmadd(-shift, s.deviations + deviations, squares))};
}

template <class V>
AX_FN Terms<V> minus(Terms<V> x, V center) {
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) x.at[i] = x.at[i] - center;
  return x;
}

template <class V>
AX_FN Moments<V> start(Moments<V> s) {
  return {V{}, V{}, V{}, start(s.squares)};
}

template <class V>
AX_FN Moments<V> step(Moments<V> s, Terms<V> x) {
  const V count = s.count + float(x.count);
  const V share = reciprocal(count);
  if (any_lane(s.count == V{})) {
    const V first = finite_or_zero(x.at[0]);
    const V mean = finite_or(fmadd(sum_of(minus(x, first)), share, first), first);
    s.center = where(s.count == V{}, mean, s.center);
  }
  const Terms<V> d = minus(x, s.center);
  V squares[2] = {V{}, V{}};
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    if (i < d.count) squares[i % 2] = fmadd(d.at[i], d.at[i], squares[i % 2]);
  }
  s.count = count;
  s.deviations = s.deviations + sum_of(d);
  return recenter(s, finite_or(fmadd(s.deviations, share, s.center), s.center),
                  squares[0] + squares[1]);
}

template <class V>
AX_FN Moments<V> merge(Moments<V> a, Moments<V> b) {
  a.center = where(a.count == V{}, b.center, a.center);
  b.center = where(b.count == V{}, a.center, b.center);
  const V count = a.count + b.count;
  const V deviations = fmadd(b.count, b.center - a.center, a.deviations + b.deviations);
  const V center = finite_or(fmadd(deviations, reciprocal(count), a.center), a.center);
  a = recenter(a, center, V{});
  b = recenter(b, center, V{});
  return {count, center, a.deviations + b.deviations, merge(a.squares, b.squares)};
}

template <class V>
AX_FN Results<V> finish(Moments<V> s, Reduction reduction, V divisor) {
  const V residual = s.deviations / s.count;
  const V squares = fmadd(-residual, s.deviations, value_of(s.squares));
  // With finite terms, only a square that overflowed leaves a NaN.
  const V overflow = where(abs(residual) < infinity(), infinity(), not_a_number());
  const V variance = where(is_nan(squares), overflow, where(squares > V{}, squares, V{})) / divisor;
  switch (reduction) {
    case Reduction::var: return only(variance);
    case Reduction::std_dev: return only(sqrt(variance));
    case Reduction::moments: return {{s.center + residual, variance, variance}};
    default: return {{residual, variance, s.center}};
  }
}

// Deviations from a large center lose the small terms, and may overflow. So a mean that is a result
// has a sum of its own.
template <class V>
struct MeanAndMoments {
  KahanSum<V> sum;
  Moments<V> moments;
};

template <class V>
AX_FN MeanAndMoments<V> start(MeanAndMoments<V> s) {
  return {start(s.sum), start(s.moments)};
}

template <class V>
AX_FN MeanAndMoments<V> step(MeanAndMoments<V> s, Terms<V> x) {
  return {step(s.sum, x), step(s.moments, x)};
}

template <class V>
AX_FN MeanAndMoments<V> merge(MeanAndMoments<V> a, MeanAndMoments<V> b) {
  return {merge(a.sum, b.sum), merge(a.moments, b.moments)};
}

// The deviations give the better mean where they are smaller than it is, or the sum has overflowed.
template <class V>
AX_FN Results<V> finish(MeanAndMoments<V> s, Reduction reduction, V divisor) {
  Results<V> results = finish(s.moments, reduction, divisor);
  const V mean = value_of(s.sum) / s.moments.count;
  const V spread = value_of(s.moments.squares) / s.moments.count;
  const auto overflowed = !(abs(mean) < infinity()) && abs(results.of[0]) < infinity();
  results.of[0] = where(spread < mean * mean || overflowed, results.of[0], mean);
  return results;
}

// A variance's gradient is affine in the deviation.
template <class V>
AX_FN V centered(V x, V slope, V center, V offset) {
  return fmadd(x - center, slope, offset);
}

}  // namespace math
}  // namespace ax
