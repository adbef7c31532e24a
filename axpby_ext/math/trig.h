// The trigonometric functions, for angles of any size.
#pragma once

#include "math/angle.h"

namespace ax {
namespace math {

template <class V>
struct Circular {
  V sin;
  V cos;
};

// Polynomials for the sine and cosine of the reduced angle, swapped and negated by its quadrant.
template <class V>
AX_FN Circular<V> circular(Angle<V> angle) {
  const V r = angle.high;
  const V z = r * r;
  const V cube = z * r;
  const V s = r + fmadd(cube, sin_polynomial(z), angle.low);
  const V c = fmadd(r, fmadd(r, -0.5f, fmadd(cube, cos_polynomial(z), -angle.low)), 1.0f);
  const auto n = to_bits(angle.rounded);
  const auto even = (n & 1u) == 0u;
  return {times_sign(where(even, s, c), from_bits(n << 30)),
          times_sign(where(even, c, s), from_bits((n + 1u) << 30))};
}

template <class V>
AX_FN Circular<V> circular(V x) {
  const Circular<V> of_size = circular(reduce_angle(abs(x)));
  return {times_sign(of_size.sin, x), of_size.cos};
}

// Within 1.1 ULP.
template <class V>
AX_FN V sin(V x) {
  return circular(x).sin;
}

// Within 1.1 ULP.
template <class V>
AX_FN V cos(V x) {
  return circular(x).cos;
}

// An odd polynomial of the reduced angle, and its negative reciprocal in odd quadrants. Within 2.1
// ULP.
template <class V>
AX_FN V tan(V x) {
  const Angle<V> angle = reduce_angle(abs(x));
  const V r = angle.high;
  const V z = r * r;
  const V t = r + fmadd(z, fmadd(r, tan_polynomial(z), angle.low), angle.low);
  return times_sign(where((to_bits(angle.rounded) & 1u) == 0u, t, reciprocal(-t)), x);
}

template <class V>
AX_FN V sin_grad(V x, V g) {
  return g * cos(x);
}

template <class V>
AX_FN V cos_grad(V x, V g) {
  return -g * sin(x);
}

template <class V>
AX_FN V tan_grad(V x, V g) {
  const V t = tan(x);
  return g * fmadd(t, t, 1.0f);
}

}  // namespace math
}  // namespace ax
