// The exponential and the functions that are made of it.
#pragma once

#include "math/coefficients.h"

namespace ax {
namespace math {

// exp rounds to 0 below the first and overflows above the second.
AX_CONST float kExpLowest = -104.0f;
AX_CONST float kExpHighest = 89.0f;

// Beyond this magnitude, exp(x) times any float other than 0 is 0 or infinite.
AX_CONST float kExpSaturated = 250.0f;

// The largest |n| for which 2^n splits into two normal factors, and into three.
AX_CONST float kMostExponentByHalves = 252.0f;
AX_CONST float kMostExponentByThirds = 374.0f;

// Below this, exp(x) is lost in a sum with 1.
AX_CONST float kExpNegligible = -17.5f;

// Cody and Waite's range reduction: x = n ln(2) + r with |r| <= ln(2) / 2, so that exp(x) = 2^n
// exp(r).
template <class V>
struct RangeReduction {
  V rounded;  // n + kRounder
  V r;
};

template <class V>
AX_FN RangeReduction<V> reduce_range(V x) {
  const V rounded = fmadd(x, kLog2E, kRounder);
  const V n = rounded - kRounder;
  return {rounded, fmadd(n, -kLn2Low, fmadd(n, -kLn2, x))};
}

// exp(r) - 1, as precise as a sum with 1 needs it.
template <class V>
AX_FN V expm1_reduced(V r) {
  return fmadd(r * r, exp_polynomial(r), r);
}

// 2^n as two factors, so that results near overflow and in the subnormal range need no other path.
template <class V>
struct Halved {
  V first;
  V second;
};

template <class V>
AX_FN Halved<V> halved_power_of_two(V rounded) {
  const auto both = to_bits(rounded + 2 * kExponentBias);
  const auto first = (both << (kFractionWidth - 1)) & kExponentBits;
  return {from_bits(first), from_bits((both << kFractionWidth) - first)};
}

// 2^n (1 + expm1(r)). Within 1.1 ULP.
template <class V>
AX_FN V exp(V x) {
  const RangeReduction<V> o = reduce_range(clamp(x, kExpLowest, kExpHighest));
  const Halved<V> s = halved_power_of_two(o.rounded);
  return fmadd(s.first, expm1_reduced(o.r), s.first) * s.second;
}

// factor * m * 2^n for m near 1, given n + kRounder. The scale goes in by thirds, so
// nothing overflows or underflows unless the result does.
template <class V>
AX_FN V scaled_product(V factor, V m, V rounded) {
  const V third = fmadd(rounded - kRounder, 1.0f / 3, kRounder);
  const V rest = fmadd(third - kRounder, -2.0f, rounded);
  const V s = power_of_two(third, 0);
  return (factor * s) * (m * s) * power_of_two(rest, 0);
}

// factor * exp(x) * 2^shift, right even where exp(x) alone is out of range.
template <class V>
AX_FN V times_exp(V factor, V x, int shift = 0) {
  const RangeReduction<V> o = reduce_range(clamp(x, -kExpSaturated, kExpSaturated));
  return scaled_product(factor, 1.0f + expm1_reduced(o.r), o.rounded + float(shift));
}

template <class V>
AX_FN V exp_grad(V x, V g) {
  return times_exp(g, x);
}

// 2^n expm1(r) + (2^n - 1), halved on the way because n may be 128. Within 1.6 ULP.
template <class V>
AX_FN V expm1(V x) {
  const RangeReduction<V> o = reduce_range(clamp(x, kExpNegligible, kExpHighest));
  const V s = power_of_two(o.rounded, -1);
  const V y = fmadd(s, fmadd(o.r * o.r, expm1_polynomial(o.r), o.r), s - 0.5f);
  return where(abs(x) < kNegligible, x, y + y);
}

template <class V>
AX_FN V expm1_grad(V x, V g) {
  return times_exp(g, x);
}

// expm1 is kept as two terms until alpha has scaled them, which saves a rounding. Within 1.7 ULP.
template <class V>
AX_FN V elu(V x, V alpha) {
  const RangeReduction<V> o = reduce_range(at_least(x, kExpNegligible));
  const V s = power_of_two(o.rounded, 0);
  const V low = o.r * o.r * s * expm1_polynomial(o.r);
  const V y = fmadd(alpha, fmadd(s, o.r, s - 1.0f), clamp(alpha, -kLargest, kLargest) * low);
  return where(x > 0.0f, x, where(x > -kNegligible, alpha * x, y));
}

template <class V>
AX_FN V elu_grad(V x, V g, V alpha) {
  return where(x > 0.0f, g, g * times_exp(alpha, x));
}

// With exp(-x) = 2^n (1 + p), it is 2^-n / (1 + 2^-n + p). The denominator is rounded once, and
// 2^-n is held 2^32 too large to keep it normal. Within 1.7 ULP.
template <class V>
AX_FN V sigmoid(V x) {
  const RangeReduction<V> o = reduce_range(clamp(-x, kExpNegligible, -kExpLowest));
  const V s = from_bits(to_bits(0x1p32f) - (to_bits(o.rounded) << kFractionWidth));
  const V high = fmadd(s, 0x1p-32f, 1.0f);
  const V low = fmadd(s, 0x1p-32f, 1.0f - high);
  return reciprocal(high + (expm1_reduced(o.r) + low)) * s * 0x1p-32f;
}

// e / (1 + e)^2 for e = exp(-|x|).
template <class V>
AX_FN V sigmoid_grad(V x, V g) {
  const V e = exp(-abs(x));
  return g * (e * reciprocal(fmadd(e, e + 2.0f, 1.0f)));
}

}  // namespace math
}  // namespace ax
