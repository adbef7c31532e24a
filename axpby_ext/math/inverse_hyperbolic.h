// The inverse hyperbolic functions.
#pragma once

#include "math/log.h"

namespace ax {
namespace math {

// What rounding took from s = sqrt(w), given the residual w - s^2. An eighth of it may be wrong,
// so 1 / 2s is guessed from the bits of s, which is exact where s is 1.
template <class V>
AX_FN V root_correction(V s, V residual) {
  return residual * from_bits(to_bits(0.5f) + kOneBits - to_bits(s));
}

// log(large + small + tiny) for large >= 1, without rounding the sum.
template <class V>
AX_FN V log_of_sum(V large, V small, V tiny) {
  const auto field = exponent_field(large + small);
  const V scale = from_bits(kOneBits - field);
  const V offset = fmadd(large, scale, -1.0f);
  const V f = fmadd(small, scale, offset);
  return log_reduced(field, Sum<V>{f, fmadd(tiny, scale, fmadd(small, scale, offset - f))});
}

// y, but log(2a) where a^2 might have overflowed.
template <class V>
AX_FN V with_far_tail(V y, V a) {
  const auto far = a > kDominant;
  if (!any_lane(far)) return y;
  const Binade<V> b = binade(a);
  const V log_2a = fmadd(b.k + 1.0f, kLn2, log1p_reduced(b.f));
  return where(far, where(a < infinity(), log_2a, a), y);
}

// log(sqrt(x^2 + 1) + |x|), with the root in more than float32's precision. Within 1.2 ULP.
template <class V>
AX_FN V arcsinh(V x) {
  const V a = abs(x);
  const V s = root(fmadd(a, a, 1.0f));
  const V y = log_of_sum(s, a, root_correction(s, fmadd(a, a, fmadd(-s, s, 1.0f))));
  return with_sign(with_far_tail(y, a), x);
}

// log(x + sqrt(x^2 - 1)), likewise. Within 1.2 ULP.
template <class V>
AX_FN V arccosh(V x) {
  const V t = x - 1.0f;
  const V s = root(fmadd(x, abs(x), -1.0f));  // NaN for all x < 1
  const V y = log_of_sum(x, s, root_correction(s, fmadd(t, t, fmadd(-s, s, t + t))));
  return with_far_tail(y, x);
}

// k ln(2) / 2 + arctanh(z), where (1 + a) / (1 - a) = 2^k (1 + z) / (1 - z) for a = |x|.
// Subtracting bits gives k, low enough for z to be about 0 to 1/3, so that the terms do not cancel.
// Within 1.4 ULP.
template <class V>
AX_FN V arctanh(V x) {
  const V a = abs(x);
  // The factor keeps k at most 24, where 1 - 2^k is still exact.
  const auto field = (to_bits(fmadd(a, 0.999f, 1.0f)) - to_bits(1.0f - a)) & kExponentBits;
  const V s = from_bits(field + kOneBits);
  const V t = fmadd(a, s, 1.0f - s);
  const V z = quotient(a + t, (a - t) + 2.0f);
  const V zz = z * z;
  const V y = fmadd(from_signed(field), kLn2 * 0x1p-24f, fmadd(zz * arctanh_polynomial(zz), z, z));
  return with_sign(with_pole(y, 1.0f - a), x);
}

template <class V>
AX_FN V arcsinh_grad(V x, V g) {
  return g / where(abs(x) > kDominant, abs(x), root(fmadd(x, x, 1.0f)));
}

template <class V>
AX_FN V arccosh_grad(V x, V g) {
  return g / where(abs(x) > kDominant, abs(x), root(fmadd(x, x, -1.0f)));
}

template <class V>
AX_FN V arctanh_grad(V x, V g) {
  return g / fmadd(-x, x, 1.0f);
}

}  // namespace math
}  // namespace ax
