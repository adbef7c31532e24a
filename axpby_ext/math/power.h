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

// factor * a^p for positive, finite a, as exp(p log(a)).
template <class V>
AX_FN V times_power(V factor, V a, Sum<V> p) {
  const Sum<V> l = precise_log(a);
  const V low = fmadd(p.high, l.low, p.low * l.high);
  const V estimate = clamp(fmadd(p.high, l.high, low), -kExpSaturated, kExpSaturated);
  const V rounded = fmadd(estimate, kLog2E, kRounder);
  const V n = rounded - kRounder;
  const V r = fmadd(p.high, l.high, n * -kShortLn2) + fmadd(n, -kShortLn2Low, low);
  // r is large only if the estimate was clamped.
  return scaled_product(factor, 1.0f + expm1_reduced(clamp(r, -1.0f, 1.0f)), rounded);
}

template <class V>
AX_FN auto is_whole(V p) {
  return rint(p) == p;
}

// The `order`th derivative of x^p for order 0 or 1, and any x. `exponent` is p - order, not 0.
template <class V>
AX_FN V general_power(V x, V p, Sum<V> exponent, int order) {
  const V factor = order == 0 ? V{} + 1.0f : p;
  const V a = abs(x);
  const V y = times_power(factor, a, exponent);
  if (!any_lane(!(x > 0.0f && x < infinity()))) return y;

  const V limit = where(exponent.high > 0.0f, a, zero_for_infinity(a));
  const V magnitude = where(a == 0.0f || a == infinity(), factor * limit, y);
  const auto even = is_whole(0.5f * p);
  const V flipped = times_sign(magnitude, x);
  const V for_whole =
      order == 0 ? where(even, magnitude, flipped) : where(even, flipped, magnitude);
  const V for_fraction = where(x < 0.0f && x > -infinity(), not_a_number(), magnitude);
  return where(is_nan(x), x, where(is_whole(p), for_whole, for_fraction));
}

// Whether p is NaN, 1/2, -1/2, or a whole number from -1 to 4.
template <class V>
AX_FN bool has_shortcut(V p) {
  return any_lane(is_nan(p) || abs(p) == 0.5f || (is_whole(p) && p >= -1.0f && p <= 4.0f));
}

template <class V>
AX_FN V shortcut_power(V x, V p) {
  if (any_lane(p == 2.0f)) return square(x);
  if (any_lane(p == 3.0f)) return square(x) * x;
  if (any_lane(p == 4.0f)) return square(square(x));
  if (any_lane(p == -1.0f)) return 1.0f / x;
  if (any_lane(abs(p) == 0.5f)) {
    const V s = sqrt(where(x == 0.0f || x == -infinity(), abs(x), x));
    return any_lane(p > 0.0f) ? s : 1.0f / s;
  }
  return where(p == 0.0f || x == 1.0f, 1.0f, x * p);  // p is 0, 1 or NaN
}

// C's powf. Within 1.3 ULP for the exponents measured, and 2 ULP by the shortcuts.
template <class V>
AX_FN V power(V x, V p) {
  if (has_shortcut(p)) return shortcut_power(x, p);
  const V q = clamp(p, -kPowerSaturated, kPowerSaturated);
  return general_power(x, q, Sum<V>{q, V{}}, 0);
}

// p x^(p - 1), with p - 1 as an exact sum.
template <class V>
AX_FN V power_grad(V x, V g, V p) {
  if (any_lane(p == 2.0f)) return square_grad(x, g);
  if (any_lane(p == 3.0f)) return g * (3.0f * x * x);
  if (any_lane(p == 1.0f || p == 0.0f || is_nan(p))) return where(p == 0.0f, 0.0f, g * p);
  const V q = clamp(p, -kPowerSaturated, kPowerSaturated);
  const V less = q - 1.0f;
  const V lost = where(abs(q) < 1.0f, q - (less + 1.0f), (q - less) - 1.0f);
  const V slope = general_power(x, q, Sum<V>{less, lost}, 1);
  // Only at 1 and -1 does the clamping of p show.
  return g * where(abs(x) == 1.0f && p != q, with_sign(p, slope), slope);
}

}  // namespace math
}  // namespace ax
