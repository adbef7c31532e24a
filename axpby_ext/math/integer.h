// Functions of any integer type. They wrap as MLX's do, by way of unsigned arithmetic.
#pragma once

#include "math/scalar.h"

namespace ax {
namespace math {
namespace integer {

// 10^19 is the largest power of ten in 64 bits.
AX_CONST int kMaxDigits = 19;

template <class T>
AX_FN bool is_negative(T x) {
  return x < T(1) && x != T(0);  // compilers warn about an unsigned x < 0
}

template <class T>
AX_FN T negative(T x) {
  return T(uint64_t(0) - uint64_t(x));
}

template <class T>
AX_FN T abs(T x) {
  return is_negative(x) ? negative(x) : x;
}

template <class T>
AX_FN T sign(T x) {
  return is_negative(x) ? T(-1) : T(x != T(0));
}

template <class T>
AX_FN T multiply(T x, T y) {
  return T(uint64_t(x) * uint64_t(y));
}

// To the nearest multiple of 10^digits, halves to even.
template <class T>
AX_FN T round(T x, int digits) {
  if (digits > kMaxDigits) return T(0);
  uint64_t step = 1;
  for (int i = 0; i < digits; ++i) step *= 10;
  const uint64_t size = is_negative(x) ? negative(uint64_t(x)) : uint64_t(x);
  const uint64_t count = size / step;
  const uint64_t below = size - count * step;
  const bool up = below > step - below || (below == step - below && count % 2 == 1);
  const uint64_t rounded = (count + (up ? 1 : 0)) * step;
  return T(is_negative(x) ? negative(rounded) : rounded);
}

// Truncated, saturating at 0 and `highest`, and 0 for NaN.
template <class V>
AX_FN uint32_t saturate(V x, uint32_t highest) {
  return x >= V(highest) ? highest : x > V(0) ? uint32_t(x) : 0u;
}

}  // namespace integer
}  // namespace math
}  // namespace ax
