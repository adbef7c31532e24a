// x^p, with the special cases of C's powf. Every lane must have the same p: it picks the method.
#pragma once

#include "math/algebraic.h"
#include "math/exp.h"
#include "math/log.h"

namespace ax {
namespace math {

// Up to this exponent, the logarithm can do without the low part of its cubic term.
AX_CONST float kModerateExponent = 16.0f;

// Larger exponents change nothing: they are even, and take all but 1 and -1 to 0 or infinity.
AX_CONST float kPowerSaturated = 0x1p64f;

// log(1 + f) = u + u^3 / 12 + ... for u = 2f / (2 + f). To about 28 bits, or 32 if `precise`.
template <class V>
AX_FN Sum<V> long_log1p(V f, bool precise) {
  const V inverse = reciprocal(fmadd(f, 0.5f, 1.0f));
  const V u = f * inverse;
  const V u_low = fmadd(-0.5f * f, u, f - u) * inverse;
  const V z = u * u;
  const V cube = z * u;
  if (!precise) return {u, fmadd(cube, long_log_polynomial(z), u_low)};
  const V cube_low = fmadd(fmadd(u, u, -z), u, fmadd(z, u, -cube));
  const V high = fmadd(cube, kTwelfth, u);
  const V lost = fmadd(cube_low, kTwelfth, fmadd(cube, kTwelfth, u - high));
  const V low = fmadd(u_low, fmadd(z, 0.25f, 1.0f), lost);
  return {high, fmadd(cube, precise_log_polynomial(z), low)};
}

// factor * a^p for positive, finite a, as 2^(p log2(a)). The factor must be 1 unless `scaled`.
template <class V>
AX_FN V positive_power(V a, Sum<V> p, V factor, bool scaled, bool precise) {
  const Binade<V> b = binade(a);
  const Sum<V> l = long_log1p(b.f, precise);
  const V high = fmadd(l.high, kLog2E, b.k);
  const V low = fmadd(l.low, kLog2E, fmadd(l.high, kLog2ELow, fmadd(l.high, kLog2E, b.k - high)));
  const V rest = scaled ? fmadd(p.high, low, p.low * high) : p.high * low;
  const V rounded = fmadd(p.high, high, rest) + kRounder;
  const V r = fmadd(p.high, high, kRounder - rounded) + rest;
  // Under a huge exponent the rounding fails and r is anything, but the scale then decides alone.
  const V bounded = precise ? clamp(r, -1.0f, 1.0f) : r;
  const V m = fmadd(bounded, power_polynomial(bounded), 1.0f);
  const float most = scaled ? kMostExponentByThirds : kMostExponentByHalves;
  const V n = clamp(rounded, kRounder - most, kRounder + most);
  if (scaled) return scaled_product(factor, m, n);
  const Halved<V> s = halved_power_of_two(n);
  return m * s.first * s.second;
}

template <class V>
AX_FN auto is_whole(V p) {
  return rint(p) == p;
}

// x^p, or its derivative p x^(p - 1), for any x and for p other than 0, 1 and NaN.
template <class V>
AX_FN V general_power(V x, V p, bool derivative, bool precise) {
  const V less = p - 1.0f;
  const V lost = where(abs(p) < 1.0f, p - (less + 1.0f), (p - less) - 1.0f);
  const Sum<V> exponent = {derivative ? less : p, lost};
  const V factor = derivative ? p : V{} + 1.0f;
  const V a = abs(x);
  V y = positive_power(a, exponent, factor, derivative, precise);
  y = where(x >= where(is_whole(p), -infinity(), 0.0f), y, not_a_number());
  y = where(a == 0.0f, factor * where(exponent.high > 0.0f, 0.0f, infinity()), y);
  y = where(a == infinity(), factor * where(exponent.high > 0.0f, infinity(), 0.0f), y);
  const auto odd = is_whole(p) && (derivative ? is_whole(0.5f * p) : !is_whole(0.5f * p));
  return from_bits(to_bits(y) ^ (to_bits(x) & where(odd, kSignBit, 0u)));
}

// Whether p is NaN, 1/2, -1/2, or a whole number from -1 to 4.
template <class V>
AX_FN bool has_shortcut(V p) {
  return any_lane(is_nan(p) || abs(p) == 0.5f || (is_whole(p) && p >= -1.0f && p <= 4.0f));
}

// Whether the next two functions serve p. They have no branch, so a kernel of them alone is faster.
template <class V>
AX_FN bool is_moderate_exponent(V p) {
  return any_lane(abs(p) <= kModerateExponent) && !has_shortcut(p);
}

template <class V>
AX_FN V moderate_power(V x, V p) {
  return general_power(x, p, false, false);
}

template <class V>
AX_FN V moderate_power_grad(V x, V g, V p) {
  return g * general_power(x, p, true, false);
}

// A fractional power of -0 or -infinity is that of its magnitude.
template <class V>
AX_FN V base_of_root(V x) {
  return where(x == 0.0f || x == -infinity(), abs(x), x);
}

// Within 1.4 ULP for the exponents swept; the shortcut for 4 reaches 1.9.
template <class V>
AX_FN V power(V x, V p) {
  if (any_lane(p == 2.0f)) return square(x);
  if (any_lane(p == 3.0f)) return square(x) * x;
  if (any_lane(p == 0.5f)) return sqrt(base_of_root(x));
  if (any_lane(p == -0.5f)) return rsqrt(base_of_root(x));
  if (any_lane(p == -1.0f)) return 1.0f / x;
  if (any_lane(p == 4.0f)) return square(square(x));
  if (any_lane(p == 1.0f || p == 0.0f || is_nan(p)))
    return where(p == 0.0f || x == 1.0f, 1.0f, x * p);
  const bool precise = any_lane(abs(p) > kModerateExponent);
  return general_power(x, clamp(p, -kPowerSaturated, kPowerSaturated), false, precise);
}

template <class V>
AX_FN V power_grad(V x, V g, V p) {
  if (any_lane(p == 2.0f)) return square_grad(x, g);
  if (any_lane(p == 3.0f)) return g * (3.0f * x * x);
  if (any_lane(p == 0.5f)) return sqrt_grad(base_of_root(x), g);
  if (any_lane(p == -0.5f)) return rsqrt_grad(base_of_root(x), g);
  if (any_lane(p == -1.0f)) return -g * square(1.0f / x);
  if (any_lane(p == 4.0f)) return g * (4.0f * x * x * x);
  if (any_lane(p == 1.0f || p == 0.0f || is_nan(p))) return where(p == 0.0f, 0.0f, g * p);
  const bool precise = any_lane(abs(p) > kModerateExponent);
  const V slope = general_power(x, clamp(p, -kPowerSaturated, kPowerSaturated), true, precise);
  // Only at 1 and -1 does the clamping of p show.
  return g * where(abs(x) == 1.0f && is_whole(p), with_sign(p, slope), slope);
}

}  // namespace math
}  // namespace ax
