// x^p. Every lane must have the same p: it picks the method.
#pragma once

#include "math/algebraic.h"
#include "math/exp.h"
#include "math/log.h"

namespace ax {
namespace math {

// Larger exponents change nothing: they are even, and take all but 1 and -1 to 0 or infinity.
AX_CONST float kPowerSaturated = 0x1p64f;

// log(a) to about 32 bits, for positive, finite a. With a = 2^k (1 + f) and u = 2f / (2 + f), it is
// k ln(2) + u + u^3 / 12 + ..., and those three terms carry their rounding errors along.
template <class V>
AX_FN Sum<V> precise_log(V a) {
  const Binade<V> b = binade(a);
  const V inverse = reciprocal(fmadd(b.f, 0.5f, 1.0f));
  const V u = b.f * inverse;
  const V u_low = fmadd(-0.5f * b.f, u, b.f - u) * inverse;
  const V z = u * u;
  const V cube = z * u;
  const V cube_low = fmadd(fmadd(u, u, -z), u, fmadd(z, u, -cube));
  const V series = fmadd(cube, kTwelfth, u);
  V low = fmadd(cube, kTwelfth, u - series);
  low = fmadd(u_low, fmadd(z, 0.25f, 1.0f), fmadd(cube_low, kTwelfth, low));
  low = fmadd(cube, precise_log_polynomial(z), low);
  const V high = fmadd(b.k, kShortLn2, series);
  return {high, fmadd(b.k, kShortLn2Low, low) + (fmadd(b.k, kShortLn2, -high) + series)};
}

// factor * a^p for a >= 0 and p other than 0, as exp(p log(a)).
template <class V>
AX_FN V times_power(V factor, V a, Sum<V> p) {
  const Sum<V> l = precise_log(a);
  const V low = fmadd(p.high, l.low, p.low * l.high);
  const V estimate = clamp(fmadd(p.high, l.high, low), -kExpSaturated, kExpSaturated);
  const V rounded = fmadd(estimate, kLog2E, kRounder);
  const V n = rounded - kRounder;
  const V r = fmadd(p.high, l.high, n * -kShortLn2) + fmadd(n, -kShortLn2Low, low);
  // r is large only if the estimate was clamped.
  const V y = scaled_product(factor, 1.0f + expm1_reduced(clamp(r, -1.0f, 1.0f)), rounded);
  const auto limit = !(a > 0.0f && a < infinity());
  if (!any_lane(limit)) return y;
  return where(limit, factor * where(p.high > 0.0f, a, where(p.high < 0.0f, 1.0f / a, p.high)), y);
}

// Gives y, a power of |x|, the sign that it has for x. It has none for a fractional exponent.
template <class V, class M>
AX_FN V with_power_sign(V y, V x, M whole, M odd) {
  return where(!whole && x < 0.0f && x > -infinity(), not_a_number(),
               where(odd, times_sign(y, x), y));
}

template <class V>
AX_FN auto is_whole(V p) {
  return rint(p) == p;
}

// C's powf. A few common exponents take one or two operations. Within 1.3 ULP.
template <class V>
AX_FN V power(V x, V p) {
  if (any_lane(p == 2.0f)) return x * x;
  if (any_lane(p == 3.0f)) return x * x * x;
  if (any_lane(p == 0.5f)) return where(x == -infinity(), -x, sqrt(x + 0.0f));
  if (any_lane(p == -1.0f)) return 1.0f / x;
  if (any_lane(p == 1.0f || p == 0.0f)) return where(p == 0.0f, 1.0f, x);
  const V q = clamp(p, -kPowerSaturated, kPowerSaturated);
  const V y = times_power(V{} + 1.0f, abs(x), Sum<V>{q, V{}});
  return where(x == 1.0f, x,
               with_power_sign(y, x, is_whole(q), is_whole(q) && !is_whole(0.5f * q)));
}

// p x^(p - 1), with p - 1 as an exact sum.
template <class V>
AX_FN V power_grad(V x, V g, V p) {
  if (any_lane(p == 2.0f)) return square_grad(x, g);
  if (any_lane(p == 3.0f)) return g * (3.0f * x * x);
  if (any_lane(p == 1.0f || p == 0.0f)) return where(p == 0.0f, 0.0f, g);
  const V q = clamp(p, -kPowerSaturated, kPowerSaturated);
  const V less = q - 1.0f;
  const V lost = where(abs(q) < 1.0f, q - (less + 1.0f), (q - less) - 1.0f);
  const V y = where(abs(x) == 1.0f, p, times_power(q, abs(x), Sum<V>{less, lost}));
  return g * with_power_sign(y, x, is_whole(q), is_whole(q) && is_whole(0.5f * q));
}

}  // namespace math
}  // namespace ax
