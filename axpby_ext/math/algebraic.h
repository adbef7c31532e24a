// Signs, rounding and roots.
#pragma once

#include "math/common.h"

namespace ax {
namespace math {

template <class V>
AX_FN V negative(V x) {
  return -x;
}

template <class V>
AX_FN V negative_grad(V, V g) {
  return -g;
}

// +0 for both zeros, and NaN for NaN.
template <class V>
AX_FN V sign(V x) {
  return where(equals_zero(x) || is_nan(x), abs(x), with_sign(V{} + 1.0f, x));
}

template <class V>
AX_FN V abs_grad(V x, V g) {
  return g * sign(x);
}

template <class V>
AX_FN V square(V x) {
  return x * x;
}

template <class V>
AX_FN V square_grad(V x, V g) {
  return x * g * 2.0f;
}

// To d >= 0 decimals, for scale = 10^d. x itself where the scaling overflows.
template <class V>
AX_FN V round(V x, V scale) {
  const V scaled = x * scale;
  return where(abs(scaled) < infinity(), rint(scaled) / scale, x);
}

// To d < 0 decimals, for step = 10^-d, which unlike 10^d is exact for the usual d.
template <class V>
AX_FN V round_to_multiple(V x, V step) {
  const V count = rint(x / step);
  return where(abs(x) < infinity(), where(count == 0.0f, count, count * step), x);
}

template <class V>
AX_FN V sqrt_grad(V x, V g) {
  return g / (2.0f * sqrt(x));
}

// 1 / sqrt(x) and a Newton step on the exact residual, which undoes both roundings. Within 0.51
// ULP.
template <class V>
AX_FN V rsqrt(V x) {
  const V s = sqrt(x);
  const V y = reciprocal(s);
  const V xy = x * y;
  const V residual = fmadd(-fmadd(x, y, -xy), y, fmadd(-xy, y, 1.0f));
  return where(s == 0.0f || s == infinity(), zero_for_infinity(s), fmadd(0.5f * y, residual, y));
}

// The factor 8 makes the denominator a normal number wherever the derivative is one.
template <class V>
AX_FN V rsqrt_grad(V x, V g) {
  return g * (-4.0f / (x * (8.0f * sqrt(x))));
}

}  // namespace math
}  // namespace ax
