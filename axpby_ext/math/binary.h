// The functions of two arrays that only programs have, and rounding to a narrower type.
#pragma once

#include "math/half.h"
#include "math/inverse_trig.h"
#include "math/power.h"

namespace ax {
namespace math {

// NaN if either is.
template <class V>
AX_FN V maximum(V a, V b) {
  return where(a > b || is_nan(a), a, b);
}

template <class V>
AX_FN V minimum(V a, V b) {
  return where(a < b || is_nan(a), a, b);
}

template <class V>
AX_FN V logaddexp(V a, V b) {
  const V gap = where(a == b, V{}, -abs(a - b));  // equal infinities have no difference
  return maximum(a, b) + log1p(exp(gap));
}

// Unlike `power`, it takes an exponent for each lane.
template <class V>
AX_FN V array_power(V x, V p) {
  const V y = general_power(x, clamp(p, -kPowerSaturated, kPowerSaturated), false, true);
  return where(p == 0.0f || x == 1.0f, 1.0f, where(p == 1.0f || is_nan(p), x * p, y));
}

// With the special cases of C's atan2f.
template <class V>
AX_FN V arctan2(V y, V x) {
  const V ratio = where(abs(y) == abs(x), where(y == 0.0f, V{}, 1.0f), abs(y) / abs(x));
  const V angle = arctan(ratio);
  const V obtuse = 2.0f * kHalfPi - (angle - 2.0f * kHalfPiLow);
  return with_sign(where(with_sign(V{} + 1.0f, x) < 0.0f, obtuse, angle), y);
}

// It has the sign of b, as in Python.
template <class V>
AX_FN V remainder(V a, V b) {
  const V r = fmod(a, b);
  return where((r < 0.0f && b > 0.0f) || (r > 0.0f && b < 0.0f), r + b, r);
}

template <class V>
AX_FN V round_to_float32(V x) {
  return x;
}

template <class V>
AX_FN V round_to_bfloat16(V x) {
  return widen_bfloat16(narrow_bfloat16(x));
}

// Floats near `large` are as far apart as float16's are near x, so the sum rounds.
template <class V>
AX_FN V round_to_float16(V x) {
  const V a = abs(x);
  const V large = at_least(from_bits(to_bits(a) & kExponentBits), 0x1p-14f) * 0x1p13f;
  return with_sign(where(a >= 65520.0f, infinity(), (a + large) - large), x);
}

}  // namespace math
}  // namespace ax
