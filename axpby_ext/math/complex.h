// Functions of a complex number. A gradient is g times the conjugate of the derivative, as in MLX.
#pragma once

#include "math/algebraic.h"
#include "math/hyperbolic.h"
#include "math/trig.h"
#include "math/types.h"

namespace ax {
namespace math {

// Beyond this magnitude, exp(-2 |x|) is lost beside 1: sinh(x) and cosh(x) are exp(|x|) / 2.
AX_CONST float kOneExponential = 16.0f;

template <class V>
AX_FN Complex<V> conj(Complex<V> z) {
  return {z.re, -z.im};
}

template <class V>
AX_FN Complex<V> negative(Complex<V> z) {
  return {-z.re, -z.im};
}

template <class V>
AX_FN Complex<V> round(Complex<V> z, Complex<V> scale) {
  return {round(z.re, scale.re), round(z.im, scale.re)};
}

template <class V>
AX_FN Complex<V> round_to_multiple(Complex<V> z, Complex<V> step) {
  return {round_to_multiple(z.re, step.re), round_to_multiple(z.im, step.re)};
}

template <class V>
AX_FN Complex<V> times_i(Complex<V> z) {
  return {-z.im, z.re};
}

template <class V>
AX_FN Complex<V> over_i(Complex<V> z) {
  return {z.im, -z.re};
}

template <class V>
AX_FN Complex<V> times_conj(Complex<V> g, Complex<V> d) {
  return {fmadd(g.re, d.re, g.im * d.im), fmadd(g.im, d.re, -g.re * d.im)};
}

// A power of 2 that brings z to where its parts can be squared.
template <class V>
AX_FN V modulus_scale(Complex<V> z) {
  const V size = abs(z.re) + abs(z.im);
  return where(size > 0x1p40f, 0x1p-84f, where(size < 0x1p-40f, 0x1p100f, 1.0f));
}

template <class V>
AX_FN V scaled_modulus(Complex<V> z, V scale) {
  return root(fmadd(z.re * scale, z.re * scale, square(z.im * scale)));
}

template <class V>
AX_FN Complex<V> abs(Complex<V> z) {
  const V scale = modulus_scale(z);
  const V y = scaled_modulus(z, scale) * from_bits(2 * kOneBits - to_bits(scale));
  return {where(abs(z.re) == infinity() || abs(z.im) == infinity(), infinity(), y), V{}};
}

template <class V>
AX_FN Complex<V> exp(Complex<V> z) {
  // An angle that is not finite has no sine, which is no matter where the modulus is 0.
  const auto vanishes = z.re == -infinity() && !(abs(z.im) < infinity());
  const Circular<V> c = circular(where(vanishes, 0.0f, z.im));
  return {times_exp(c.cos, z.re), where(z.im == 0.0f, z.im, times_exp(c.sin, z.re))};
}

// p sinh(x) and q cosh(x), right even where sinh(x) and cosh(x) overflow.
template <class V>
AX_FN Hyperbolic<V> times_hyperbolic(V p, V q, V x) {
  const Hyperbolic<V> h = hyperbolic(x);
  const Hyperbolic<V> y = {p * h.sinh, q * h.cosh};
  const auto far = h.cosh == infinity();
  if (!any_lane(far)) return y;
  return {where(far, times_exp(times_sign(p, x), abs(x), -1), y.sinh),
          where(far, times_exp(q, abs(x), -1), y.cosh)};
}

template <class V>
AX_FN Complex<V> sinh(Complex<V> z) {
  const Circular<V> c = circular(z.im);
  const Hyperbolic<V> h = times_hyperbolic(c.cos, c.sin, z.re);
  return {h.sinh, h.cosh};
}

template <class V>
AX_FN Complex<V> cosh(Complex<V> z) {
  const Circular<V> c = circular(z.im);
  const Hyperbolic<V> h = times_hyperbolic(c.sin, c.cos, z.re);
  return {h.cosh, h.sinh};
}

// What tanh(x + iy) and its derivative are made of, with |x| cut off at kOneExponential.
template <class V>
struct TanhParts {
  Hyperbolic<V> h;
  Circular<V> c;
};

template <class V>
AX_FN TanhParts<V> tanh_parts(Complex<V> z) {
  const Hyperbolic<V> h = hyperbolic(clamp(z.re, -kOneExponential, kOneExponential));
  const auto saturated = abs(z.re) == infinity() && !(abs(z.im) < infinity());
  return {h, circular(where(saturated, 0.0f, z.im))};
}

// y, which falls as exp(-2 |x|), carried on from where tanh_parts cut x off.
template <class V>
AX_FN V with_decay(V y, V x) {
  const auto far = abs(x) > kOneExponential;
  return any_lane(far) ? where(far, times_exp(y, 2.0f * (kOneExponential - abs(x))), y) : y;
}

// The denominator is |cosh(x + iy)|^2 = sinh(x)^2 + cos(y)^2, in which nothing cancels.
template <class V>
AX_FN Complex<V> tanh(Complex<V> z) {
  const TanhParts<V> t = tanh_parts(z);
  const V norm = fmadd(t.h.sinh, t.h.sinh, square(t.c.cos));
  return {t.h.sinh * t.h.cosh / norm, with_decay(t.c.sin * t.c.cos / norm, z.re)};
}

// 1 / cosh(z)^2, with sinh(x) as the only hyperbolic function so that its error partly cancels.
template <class V>
AX_FN Complex<V> tanh_slope(Complex<V> z) {
  const TanhParts<V> t = tanh_parts(z);
  const V sinh2 = square(t.h.sinh);
  const V cos2 = square(t.c.cos);
  const V norm = sinh2 + cos2;
  const V re = fmadd(sinh2, fmadd(-t.c.sin, t.c.sin, cos2), cos2) / norm;
  const V im = -2.0f * t.h.sinh * root(sinh2 + 1.0f) / norm * (t.c.sin * t.c.cos);
  return {with_decay(re / norm, z.re), with_decay(im / norm, z.re)};
}

template <class V>
AX_FN Complex<V> sin(Complex<V> z) {
  return over_i(sinh(times_i(z)));
}

template <class V>
AX_FN Complex<V> cos(Complex<V> z) {
  return cosh(times_i(z));
}

template <class V>
AX_FN Complex<V> tan(Complex<V> z) {
  return over_i(tanh(times_i(z)));
}

// g.re z / |z|, and 0 at 0. An infinite part counts as the largest finite one.
template <class V>
AX_FN Complex<V> abs_grad(Complex<V> z, Complex<V> g) {
  const Complex<V> w = {clamp(z.re, -kLargest, kLargest), clamp(z.im, -kLargest, kLargest)};
  const V scale = modulus_scale(w);
  const V modulus = scaled_modulus(w, scale);
  const V inverse = where(modulus == 0.0f, 0.0f, reciprocal(modulus));
  return {g.re * (w.re * scale * inverse), g.re * (w.im * scale * inverse)};
}

template <class V>
AX_FN Complex<V> conj_grad(Complex<V>, Complex<V> g) {
  return conj(g);
}

template <class V>
AX_FN Complex<V> negative_grad(Complex<V>, Complex<V> g) {
  return negative(g);
}

template <class V>
AX_FN Complex<V> exp_grad(Complex<V> z, Complex<V> g) {
  return times_conj(g, exp(z));
}

template <class V>
AX_FN Complex<V> sinh_grad(Complex<V> z, Complex<V> g) {
  return times_conj(g, cosh(z));
}

template <class V>
AX_FN Complex<V> cosh_grad(Complex<V> z, Complex<V> g) {
  return times_conj(g, sinh(z));
}

template <class V>
AX_FN Complex<V> tanh_grad(Complex<V> z, Complex<V> g) {
  return times_conj(g, tanh_slope(z));
}

template <class V>
AX_FN Complex<V> sin_grad(Complex<V> z, Complex<V> g) {
  return times_conj(g, cos(z));
}

template <class V>
AX_FN Complex<V> cos_grad(Complex<V> z, Complex<V> g) {
  return times_conj(g, negative(sin(z)));
}

template <class V>
AX_FN Complex<V> tan_grad(Complex<V> z, Complex<V> g) {
  return times_conj(g, tanh_slope(times_i(z)));
}

}  // namespace math
}  // namespace ax
