// Scaled sums. The coefficients are real, so a complex sum is two real ones.
#pragma once

#include "math/types.h"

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

}  // namespace math
}  // namespace ax
