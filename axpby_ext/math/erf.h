// The error function and its inverse.
#pragma once

#include "math/exp.h"
#include "math/log.h"

namespace ax {
namespace math {

// erf has rounded to 1 here.
AX_CONST float kErfSaturated = 4.0f;

// erfinv works on u = 1 - x^2 and w = -log(u). Its tail starts at |x| = 0.998, where w is 5.5.
AX_CONST float kErfinvTailStart = 0.0041f;

// The values of w and of sqrt(w) that the polynomials are centred on.
AX_CONST float kErfinvSlopeCentre = 2.75f;
AX_CONST float kErfinvTailCentre = 3.0f;

// An odd polynomial below 1. Above, 1 - 2^q for a polynomial q, where the power is below 0.16 and
// so needs fewer terms than exp has. Within 1.1 ULP.
template <class V>
AX_FN V erf(V x) {
  const V a = at_most(abs(x), kErfSaturated);
  const V q = erfc_polynomial(a - 1.0f);
  const V rounded = q + kRounder;
  const V r = q - (rounded - kRounder);
  const V far = fmadd(-power_of_two(rounded, 0), fmadd(r, exp2_polynomial(r), 1.0f), 1.0f);
  return with_sign(where(a < 1.0f, fmadd(a, erf_polynomial(a * a), a), far), x);
}

// exp(-x^2), which would magnify the rounding error of the square by x^2.
template <class V>
AX_FN V gaussian(V x) {
  const V a = at_most(abs(x), kDominant);
  const V square = a * a;
  const V y = exp(-square);
  return fmadd(y, fmadd(-a, a, square), y);
}

template <class V>
AX_FN V erf_grad(V x, V g) {
  return g * (kTwoOverRootPi * gaussian(x));
}

// x times a polynomial in w, or in sqrt(w) in the tail. Within 1.8 ULP.
template <class V>
AX_FN V erfinv(V x) {
  const V u = fmadd(-x, x, 1.0f);
  const V w = -log_of_normal(u);
  V p = erfinv_polynomial(w);
  const auto tail = !(u > kErfinvTailStart);
  if (any_lane(tail)) {
    const V inside = erfinv_tail_polynomial(root(w) - kErfinvTailCentre);
    p = where(tail, with_pole(inside, u), p);
  }
  return with_sign(fmadd(x, p, x), x);
}

// Fitted in its own right: sqrt(pi) / 2 exp(y^2) would magnify the error of y by up to 30.
template <class V>
AX_FN V erfinv_grad(V x, V g) {
  const V u = fmadd(-x, x, 1.0f);
  const V w = -log_of_normal(u);
  V slope = erfinv_slope_polynomial(w - kErfinvSlopeCentre) * reciprocal(u);
  const auto tail = !(u > kErfinvTailStart);
  if (any_lane(tail)) {
    const V inside = erfinv_tail_slope_polynomial(root(w) - kErfinvTailCentre) * reciprocal(u);
    slope = where(tail, with_pole(inside, u), slope);
  }
  return g * slope;
}

}  // namespace math
}  // namespace ax
