// The inverse trigonometric functions.
#pragma once

#include "math/coefficients.h"

namespace ax {
namespace math {

// Above 1/2, arcsin(a) = pi / 2 - 2 arcsin(s) for s^2 = (1 - a) / 2. This is the square of the
// argument that the polynomial gets: of a or of s, whichever is smaller.
template <class V>
AX_FN V arcsin_square(V a) {
  return where(a > 0.5f, fmadd(a, -0.5f, 0.5f), a * a);
}

// Within 1.2 ULP.
template <class V>
AX_FN V arcsin(V x) {
  const V a = abs(x);
  const V z = arcsin_square(a);
  const V t = where(a > 0.5f, -2.0f * root(z), a);
  const V quarters = where(a > 0.5f, 1.0f, 0.0f);
  const V low = fmadd(t * z, arcsin_polynomial(z), quarters * kShortHalfPiLow);
  // With pi / 2 cut short, the first sum is exact wherever the result is below 1.
  return with_sign(fmadd(quarters, kShortHalfPi, t) + low, x);
}

// pi / 2 - arcsin(x), with the multiples of pi / 2 gathered so that nothing cancels. Within 1.2
// ULP.
template <class V>
AX_FN V arccos(V x) {
  const V a = abs(x);
  const V z = arcsin_square(a);
  const V t = times_sign(where(a > 0.5f, 2.0f * root(z), -a), x);
  const V quarters = where(a > 0.5f, where(x < 0.0f, 2.0f, 0.0f), 1.0f);
  return fmadd(quarters, kHalfPi, t + fmadd(t * z, arcsin_polynomial(z), quarters * kHalfPiLow));
}

// An odd polynomial up to 1, and pi / 2 - arctan(1 / |x|) above. Within 1.2 ULP.
template <class V>
AX_FN V arctan(V x) {
  const V a = abs(x);
  const V t = where(a > 1.0f, reciprocal(-at_most(a, kDominant)), a);
  const V z = t * t;
  const V quarters = where(a > 1.0f, 1.0f, 0.0f);
  const V low = fmadd(t * z, arctan_polynomial(z), quarters * kHalfPiLow);
  return with_sign(fmadd(quarters, kHalfPi, t + low), x);
}

template <class V>
AX_FN V arcsin_grad(V x, V g) {
  return g / sqrt(fmadd(-x, x, 1.0f));
}

template <class V>
AX_FN V arccos_grad(V x, V g) {
  return -arcsin_grad(x, g);
}

template <class V>
AX_FN V arctan_grad(V x, V g) {
  const V y = g / fmadd(x, x, 1.0f);
  const auto far = abs(x) > kDominant;  // x^2 might have overflowed
  return any_lane(far) ? where(far, g / x / x, y) : y;
}

}  // namespace math
}  // namespace ax
