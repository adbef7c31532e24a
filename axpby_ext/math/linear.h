// Scaled sums, and the other functions that treat real and complex numbers alike. Coefficients are
// real, so a complex sum is two real ones.
#pragma once

#include "math/complex.h"

namespace ax {
namespace math {

template <class V>
AX_FN V axpby(V x, V y, V alpha, V beta) {
  return fmadd(alpha, x, beta * y);
}

template <class V>
AX_FN Complex<V> axpby(Complex<V> x, Complex<V> y, Complex<V> alpha, Complex<V> beta) {
  return {axpby(x.re, y.re, alpha.re, beta.re), axpby(x.im, y.im, alpha.re, beta.re)};
}

template <class V>
AX_FN V affine(V x, V mul, V add) {
  return fmadd(x, mul, add);
}

template <class V>
AX_FN Complex<V> affine(Complex<V> x, Complex<V> mul, Complex<V> add) {
  return {fmadd(x.re, mul.re, add.re), fmadd(x.im, mul.re, add.im)};
}

template <class V>
AX_FN V conj(V x) {
  return x;
}

template <class V>
AX_FN V conj_product(V x, V y) {
  return x * y;
}

template <class V>
AX_FN Complex<V> conj_product(Complex<V> x, Complex<V> y) {
  return times_conj(y, x);
}

template <class V>
AX_FN V is_zero(V x) {
  return where(equals_zero(x), 1.0f, 0.0f);
}

template <class V>
AX_FN Complex<V> is_zero(Complex<V> z) {
  return {is_zero(z.re) * is_zero(z.im), V{}};
}

template <class V>
AX_FN V rint_parts(V x) {
  return rint(x);
}

template <class V>
AX_FN Complex<V> rint_parts(Complex<V> z) {
  return {rint(z.re), rint(z.im)};
}

}  // namespace math
}  // namespace ax
