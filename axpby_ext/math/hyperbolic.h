// The hyperbolic functions.
#pragma once

#include "math/exp.h"

namespace ax {
namespace math {

// sinh and cosh overflow above this.
AX_CONST float kCoshHighest = 89.5f;

// Where tanh changes from a polynomial to the exponential, and where it has rounded to 1.
AX_CONST float kTanhNear = 0.6875f;
AX_CONST float kTanhSaturated = 10.0f;

template <class V>
struct Hyperbolic {
  V sinh;
  V cosh;
};

// The addition formulas for |x| = n ln(2) + r, where the sinh and cosh of n ln(2) are sums of two
// powers of 2. That needs no division. All is halved on the way because n may be 129.
template <class V>
AX_FN Hyperbolic<V> hyperbolic(V x) {
  const V a = abs(x);
  const RangeReduction<V> o = reduce_range(at_most(a, kCoshHighest));
  const V up = power_of_two(o.rounded, -2);
  const V down = from_bits(to_bits(0x1p-4f) + kOneBits - to_bits(at_most(up, kDominant)));
  const V sinh_n = up - down;
  const V cosh_n = up + down;
  const V z = o.r * o.r;
  const V even = z * fmadd(z, cosh_polynomial(z), 0.5f);  // cosh(r) - 1
  const V odd = z * o.r * sinh_polynomial(z);             // sinh(r) - r
  const V s = sinh_n + fmadd(cosh_n, o.r, fmadd(cosh_n, odd, sinh_n * even));
  const V c = up + fmadd(sinh_n, o.r, fmadd(sinh_n, odd, fmadd(cosh_n, even, down)));
  return {where(a < kNegligible, x, with_sign(s + s, x)), c + c};
}

// Within 1.3 ULP.
template <class V>
AX_FN V sinh(V x) {
  return hyperbolic(x).sinh;
}

// Within 1.1 ULP.
template <class V>
AX_FN V cosh(V x) {
  return hyperbolic(x).cosh;
}

template <class V>
AX_FN V sinh_grad(V x, V g) {
  return g * cosh(x);
}

template <class V>
AX_FN V cosh_grad(V x, V g) {
  return g * sinh(x);
}

// An odd polynomial near 0, else 1 - 2 / (exp(2 |x|) + 1). There the exponential's error is damped
// so much that one float of ln(2) reduces it. Within 1.1 ULP.
template <class V>
AX_FN V tanh(V x) {
  const V a = at_most(abs(x), kTanhSaturated);
  const V rounded = fmadd(a, 2 * kLog2E, kRounder);
  const V s = power_of_two(rounded, 0);
  const V p = expm1_reduced(fmadd(rounded - kRounder, -kLn2, a + a));
  const V far = fmadd(reciprocal(fmadd(s, p, s + 1.0f)), -2.0f, 1.0f);
  const V z = a * a;
  return with_sign(where(a < kTanhNear, fmadd(z * tanh_polynomial(z), a, a), far), x);
}

// 4 e / (1 + e)^2 for e = exp(-2 |x|).
template <class V>
AX_FN V tanh_grad(V x, V g) {
  const V four_e = times_exp(V{} + 1.0f, -2.0f * abs(x), 2);
  return g * (four_e * reciprocal(fmadd(four_e, fmadd(four_e, 0.0625f, 0.5f), 1.0f)));
}

}  // namespace math
}  // namespace ax
