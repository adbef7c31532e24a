// Sums, and what all the reducers of math/reducers.h share.
#pragma once

#include "math/common.h"
#include "math/reduction.h"

namespace ax {
namespace math {

// Only the first `count` are terms, and there is at least one.
template <class V>
struct Terms {
  V at[kStepTerms];
  int count;
};

template <class V>
struct Results {
  V of[kMaxResults];
};

template <class V>
AX_FN Results<V> only(V result) {
  return {{result, result, result}};
}

// Pairwise, so that a term is rounded three times at most.
template <class V>
AX_FN V sum_of(Terms<V> x) {
  AX_UNROLL
  for (int i = 1; i < kStepTerms; ++i) x.at[i] = i < x.count ? x.at[i] : V{};
  return ((x.at[0] + x.at[1]) + (x.at[2] + x.at[3])) + ((x.at[4] + x.at[5]) + (x.at[6] + x.at[7]));
}

template <class V>
AX_FN V finite_or_zero(V x) {
  return where(abs(x) < infinity(), x, V{});
}

// Unlike clamp, it serves double too.
template <class V>
AX_FN V within(V x, float bound) {
  return at_least(at_most(x, V{} + bound), V{} - bound);
}

// Knuth's two-sum: a + b - sum exactly, where sum is a + b rounded; 0 if that is not finite.
template <class V>
AX_FN V error_of_sum(V a, V b, V sum) {
  const V b_part = sum - a;
  return finite_or_zero((a - (sum - b_part)) + (b - b_part));
}

// A sum and what rounding took from it, which goes back in with the next term (Kahan's method). The
// error is at most 3 epsilons times the sum of the magnitudes, however many terms there are.
template <class V>
struct KahanSum {
  V high;
  V low;
};

template <class V>
AX_FN KahanSum<V> plus(KahanSum<V> s, V x) {
  const V term = x + s.low;
  const V high = s.high + term;
  return {high, finite_or_zero(term - (high - s.high))};
}

template <class V>
AX_FN V value_of(KahanSum<V> s) {
  return s.high + s.low;
}

template <class V>
AX_FN KahanSum<V> start(KahanSum<V>) {
  return {V{}, V{}};
}

template <class V>
AX_FN KahanSum<V> step(KahanSum<V> s, Terms<V> x) {
  return plus(s, sum_of(x));
}

template <class V>
AX_FN KahanSum<V> merge(KahanSum<V> a, KahanSum<V> b) {
  const V high = a.high + b.high;
  return {high, error_of_sum(a.high, b.high, high) + (a.low + b.low)};
}

template <class V>
AX_FN Results<V> finish(KahanSum<V> s, Reduction reduction, V divisor) {
  return only(reduction == Reduction::mean ? value_of(s) / divisor : value_of(s));
}

template <class V>
struct ComplexSum {
  KahanSum<V> re;
  KahanSum<V> im;
};

template <class V>
AX_FN ComplexSum<V> start(ComplexSum<V> s) {
  return {start(s.re), start(s.im)};
}

template <class V>
AX_FN ComplexSum<V> step(ComplexSum<V> s, Terms<Complex<V>> z) {
  Terms<V> re = {{}, z.count};
  Terms<V> im = re;
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    re.at[i] = z.at[i].re;
    im.at[i] = z.at[i].im;
  }
  return {step(s.re, re), step(s.im, im)};
}

template <class V>
AX_FN ComplexSum<V> merge(ComplexSum<V> a, ComplexSum<V> b) {
  return {merge(a.re, b.re), merge(a.im, b.im)};
}

template <class V>
AX_FN Results<Complex<V>> finish(ComplexSum<V> s, Reduction reduction, V divisor) {
  return only(
      Complex<V>{finish(s.re, reduction, divisor).of[0], finish(s.im, reduction, divisor).of[0]});
}

// The sum or the product of integers modulo 2^64, whose low bits are those of any narrower one.
template <class W, bool kMultiply>
struct Wrapping {
  W value;
};

template <class W, bool kMultiply>
AX_FN Wrapping<W, kMultiply> start(Wrapping<W, kMultiply>) {
  return {W{} + uint64_t(kMultiply)};
}

template <class W, bool kMultiply>
AX_FN Wrapping<W, kMultiply> merge(Wrapping<W, kMultiply> a, Wrapping<W, kMultiply> b) {
  return {kMultiply ? a.value * b.value : a.value + b.value};
}

template <class W, bool kMultiply>
AX_FN Wrapping<W, kMultiply> step(Wrapping<W, kMultiply> s, Terms<W> x) {
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    if (i < x.count) s = merge(s, Wrapping<W, kMultiply>{x.at[i]});
  }
  return s;
}

template <class W, bool kMultiply, class V>
AX_FN Results<W> finish(Wrapping<W, kMultiply> s, Reduction, V) {
  return only(s.value);
}

}  // namespace math
}  // namespace ax
