// math/ for double, which only the CPU has: the operations of math/scalar.h, then libm in place of
// each function fitted for float32. The other formulas of math/ serve double as they are. Like
// runtime/cpu/simd.h, this goes before the other headers of math/.
#pragma once

#include <numbers>
#include <type_traits>

#include "math/scalar.h"

namespace ax::math {

// Formulas mix doubles with float constants.
template <class... T>
concept SomeDouble = (std::is_same_v<T, double> || ...);

template <class A, class B, class C>
  requires SomeDouble<A, B, C>
AX_FN double fmadd(A a, B b, C c) {
  return __builtin_fma(a, b, c);
}

template <class A, class B>
  requires SomeDouble<A, B>
AX_FN double where(bool condition, A a, B b) {
  return condition ? a : b;
}

AX_FN double sqrt(double x) { return __builtin_sqrt(x); }
AX_FN double abs(double x) { return __builtin_fabs(x); }
AX_FN double floor(double x) { return __builtin_floor(x); }
AX_FN double ceil(double x) { return __builtin_ceil(x); }
AX_FN double rint(double x) { return __builtin_rint(x); }
AX_FN double fmod(double a, double b) { return __builtin_fmod(a, b); }
AX_FN double at_most(double x, double bound) { return bound < x ? bound : x; }
AX_FN double at_least(double x, double bound) { return bound > x ? bound : x; }
AX_FN double reciprocal(double b) { return 1 / b; }
AX_FN double quotient(double a, double b) { return a / b; }
AX_FN double root(double x) { return sqrt(x); }
AX_FN bool equals_zero(double x) { return x == 0; }
AX_FN double with_sign(double y, double x) { return __builtin_copysign(y, x); }
AX_FN double binary_exponent(double x) { return __builtin_logb(x); }

AX_FN double moderate_exponent(double x) { return binary_exponent(x); }

// The lanes that pad a loop hold any bits, so this and the next must be defined for all.
AX_FN double inverse_scale(double x) {
  constexpr uint64_t kExponent = uint64_t{0x7ff} << 52;
  constexpr uint64_t kOne = uint64_t{0x3ff} << 52;
  return __builtin_bit_cast(double, 2 * kOne - (__builtin_bit_cast(uint64_t, x) & kExponent));
}

// For a whole number n of any size.
AX_FN double times_power_of_two(double x, double n) {
  constexpr double kSaturated = 1e4;
  if (__builtin_isnan(n)) return n;
  return __builtin_ldexp(x, static_cast<int>(at_least(at_most(n, kSaturated), -kSaturated)));
}

AX_FN double arccos(double x) { return __builtin_acos(x); }
AX_FN double arccosh(double x) { return __builtin_acosh(x); }
AX_FN double arcsin(double x) { return __builtin_asin(x); }
AX_FN double arcsinh(double x) { return __builtin_asinh(x); }
AX_FN double arctan(double x) { return __builtin_atan(x); }
AX_FN double arctanh(double x) { return __builtin_atanh(x); }
AX_FN double cos(double x) { return __builtin_cos(x); }
AX_FN double cosh(double x) { return __builtin_cosh(x); }
AX_FN double erf(double x) { return __builtin_erf(x); }
AX_FN double exp(double x) { return __builtin_exp(x); }
AX_FN double expm1(double x) { return __builtin_expm1(x); }
AX_FN double log(double x) { return __builtin_log(x); }
AX_FN double log10(double x) { return __builtin_log10(x); }
AX_FN double log1p(double x) { return __builtin_log1p(x); }
AX_FN double log1p_of_positive(double x) { return log1p(x); }
AX_FN double log2(double x) { return __builtin_log2(x); }
AX_FN double sin(double x) { return __builtin_sin(x); }
AX_FN double sinh(double x) { return __builtin_sinh(x); }
AX_FN double tan(double x) { return __builtin_tan(x); }
AX_FN double tanh(double x) { return __builtin_tanh(x); }
AX_FN double rsqrt(double x) { return 1 / sqrt(x); }
AX_FN double elu(double x, double alpha) { return x > 0 ? x : alpha * expm1(x); }
AX_FN double power(double x, double p) { return __builtin_pow(x, p); }
AX_FN double array_power(double x, double p) { return power(x, p); }
AX_FN double arctan2(double y, double x) { return __builtin_atan2(y, x); }

// To a type with this many digits, whose normal numbers have exponents from 1 - most to most.
AX_FN double round_to_type(double x, int digits, int most) {
  if (!__builtin_isnormal(x)) return abs(x) < 1 ? with_sign(0, x) : x;
  const double spacing = times_power_of_two(1, at_least(binary_exponent(x), 1 - most) + 1 - digits);
  const double y = rint(x / spacing) * spacing;
  return binary_exponent(y) > most ? x * __builtin_inf() : y;
}

AX_FN double round_to_float32(double x) { return static_cast<float>(x); }
AX_FN double round_to_bfloat16(double x) { return round_to_type(x, 8, 127); }
AX_FN double round_to_float16(double x) { return round_to_type(x, 11, 15); }

AX_FN double sigmoid(double x) {
  const double e = exp(-abs(x));
  return (x < 0 ? e : 1) / (1 + e);
}

AX_FN double times_exp(double factor, double x, int shift = 0) {
  constexpr double kInRange = 700;
  constexpr double kSaturated = 1600;
  if (abs(x) < kInRange) return factor * __builtin_ldexp(exp(x), shift);
  const double part = exp(at_most(x, kSaturated) / 4);
  return factor * part * __builtin_ldexp(part, shift) * part * part;
}

// Halley's steps from Winitzki's approximation, whose three digits they triple each time. In the
// tail they solve erfc(y) = 1 - |x|, where nothing cancels.
AX_FN double erfinv(double x) {
  constexpr double kShape = 0.147;
  constexpr double kHalfRootPi = 0.5 / std::numbers::inv_sqrtpi;
  const double a = abs(x);
  if (a < 0x1p-27) return x * kHalfRootPi;
  if (!(a < 1)) return a == 1 ? x * __builtin_inf() : __builtin_nan("");
  const double w = -log1p(-a * a);
  const double b = 2 * std::numbers::inv_pi / kShape - w / 2;
  double y = sqrt(w / kShape / (sqrt(b * b + w / kShape) + b));
  for (int step = 0; step < 3; ++step) {
    const double excess = a < 0.5 ? erf(y) - a : (1 - a) - __builtin_erfc(y);
    const double newton = excess * kHalfRootPi * exp(y * y);
    y -= newton / (1 + y * newton);
  }
  return with_sign(y, x);
}

AX_FN double log2_grad(double x, double g) { return g * (std::numbers::log2e / x); }
AX_FN double log10_grad(double x, double g) { return g * (std::numbers::log10e / x); }

AX_FN double erf_grad(double x, double g) {
  const double a = at_most(abs(x), 0x1p20);
  const double lost = __builtin_fma(a, a, -a * a);
  return g * (2 * std::numbers::inv_sqrtpi * (1 - lost) * exp(-a * a));
}

AX_FN double erfinv_grad(double x, double g) { return g / erf_grad(erfinv(x), 1); }

// p x^p / x, because p - 1 may be inexact; but p x^(p - 1) where x^p is out of range.
AX_FN double power_grad(double x, double g, double p) {
  if (p == 0) return 0;
  const double y = power(x, p);
  if (__builtin_isnormal(y) && __builtin_isnormal(y / x)) return g * (p * (y / x));
  const double less = p - 1;
  const double lost = abs(p) < 1 ? p - (less + 1) : (p - less) - 1;
  const double slope = p * power(x, less);
  return g * (__builtin_isnormal(slope) ? slope * power(abs(x), lost) : slope);
}

AX_FN double moderate_power(double x, double p) { return power(x, p); }
AX_FN double moderate_power_grad(double x, double g, double p) { return power_grad(x, g, p); }

}  // namespace ax::math
