// The logarithms.
#pragma once

#include "math/coefficients.h"

namespace ax {
namespace math {

AX_CONST uint32_t kRootHalfBits = 0x3f3504f3u;

// The k for which x / 2^k lies in [sqrt(1/2), sqrt(2)), in the place of a float's exponent.
template <class V>
AX_FN auto exponent_field(V x) {
  return (to_bits(x) - kRootHalfBits) & (kSignBit | kExponentBits);
}

// x = 2^k (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
template <class V>
struct Binade {
  V k;
  V f;
};

// For positive, finite x.
template <class V>
AX_FN Binade<V> binade(V x) {
  const auto subnormal = x < kSmallestNormal;
  const V normal = where(subnormal, x * 0x1p23f, x);
  const auto field = exponent_field(normal);
  return {fmadd(from_signed(field), 0x1p-23f, where(subnormal, -23.0f, 0.0f)),
          from_bits(to_bits(normal) - field) - 1.0f};
}

template <class V>
AX_FN V log1p_reduced(V f) {
  return fmadd(f * log_polynomial(f), f, f);
}

// log(2^k (1 + f)), for k as exponent_field gives it. The low part of f adds low (1 - high).
template <class U, class V>
AX_FN V log_reduced(U field, Sum<V> f) {
  const V rest = fmadd(fmadd(f.high, log_polynomial(f.high), -f.low), f.high, f.low);
  return fmadd(from_signed(field), kLn2 * 0x1p-23f, f.high + rest);
}

// For positive, normal x.
template <class V>
AX_FN V log_of_normal(V x) {
  const auto field = exponent_field(x);
  const V f = from_bits(to_bits(x) - field) - 1.0f;
  return fmadd(from_signed(field), kLn2 * 0x1p-23f, log1p_reduced(f));
}

// y where x is positive and finite, else the logarithm of x in any base.
template <class V>
AX_FN V with_log_limits(V y, V x) {
  return where(x > 0.0f, where(x < infinity(), y, x),
               where(x == 0.0f, -infinity(), not_a_number()));
}

// k ln(2) + log(1 + f). Within 1 ULP.
template <class V>
AX_FN V log(V x) {
  const Binade<V> b = binade(x);
  return with_log_limits(fmadd(b.k, kLn2, log1p_reduced(b.f)), x);
}

// Exact at powers of 2. Within 1 ULP.
template <class V>
AX_FN V log2(V x) {
  const Binade<V> b = binade(x);
  return with_log_limits(b.k + fmadd(b.f, kLog2E, b.f * log2_polynomial(b.f)), x);
}

// Exact at the powers of 10 that a float can hold. Within 1 ULP.
template <class V>
AX_FN V log10(V x) {
  const Binade<V> b = binade(x);
  const V low = fmadd(b.f, log10_polynomial(b.f), b.k * kLog10Of2Low);
  return with_log_limits(fmadd(b.k, kLog10Of2, fmadd(b.f, kLog10E, low)), x);
}

// The rounded 1 + x only picks k: f = x / 2^k + (2^-k - 1) loses nothing of x. Within 1 ULP.
template <class V>
AX_FN V log1p(V x) {
  const V u = x + 1.0f;
  const auto field = exponent_field(u);
  const V four_scales = from_bits(to_bits(4.0f) - field);  // 2^-k itself may be subnormal
  const V offset = fmadd(four_scales, 0.25f, -1.0f);
  const V scaled = from_bits(to_bits(x) - field);
  const V f = scaled + offset;
  return with_log_limits(with_sign(log_reduced(field, Sum<V>{f, scaled + (offset - f)}), x), u);
}

// The same for x in [0, 2^126], where 2^-k is normal and nothing has a sign or a limit.
template <class V>
AX_FN V log1p_of_positive(V x) {
  const auto field = exponent_field(x + 1.0f);
  const V scale = from_bits(to_bits(1.0f) - field);
  return fmadd(from_signed(field), kLn2 * 0x1p-23f, log1p_reduced(fmadd(x, scale, scale - 1.0f)));
}

template <class V>
AX_FN V log_grad(V x, V g) {
  return g / x;
}

template <class V>
AX_FN V log2_grad(V x, V g) {
  return g * (kLog2E / x);
}

template <class V>
AX_FN V log10_grad(V x, V g) {
  return g * (kLog10E / x);
}

template <class V>
AX_FN V log1p_grad(V x, V g) {
  return g / (x + 1.0f);
}

}  // namespace math
}  // namespace ax
