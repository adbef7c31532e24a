// float16 and bfloat16 conversions in integer arithmetic, for hardware that has none. A half value
// sits in the low 16 bits of a 32-bit lane. Narrowing rounds to nearest, ties to even.
#pragma once

#include "math/scalar.h"

namespace ax {
namespace math {

template <class U>
AX_FN auto widen_bfloat16(U bits) {
  return from_bits(bits << 16);
}

template <class V>
AX_FN auto narrow_bfloat16(V x) {
  const auto bits = to_bits(x);
  const auto rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
  return where(is_nan(x), 0x7fc00000u, rounded) >> 16;
}

template <class U>
AX_FN auto widen_float16(U bits) {
  const U fields = (bits & 0x7fffu) << 13;
  // The product moves the exponent's bias from 15 to 127, and normalises subnormals.
  const U finite = to_bits(from_bits(fields) * 0x1p112f);
  const U magnitude = where(fields >= 0x0f800000u, fields | 0x7f800000u, finite);
  return from_bits(magnitude | ((bits & 0x8000u) << 16));
}

template <class V>
AX_FN auto narrow_float16(V x) {
  const V a = abs(x);
  const auto bits = to_bits(a);
  const auto normal = (bits - 0x38000000u + 0xfffu + ((bits >> 13) & 1u)) >> 13;
  // Floats just above 0.5 are 2^-24 apart, as float16's subnormals are, so the sum rounds.
  const auto subnormal = to_bits(a + 0.5f) - 0x3f000000u;
  const auto finite = where(a < 0x1p-14f, subnormal, normal);
  const auto magnitude = where(a < 65520.0f, finite, where(is_nan(a), 0x7e00u, 0x7c00u));
  return magnitude | ((to_bits(x) >> 16) & 0x8000u);
}

}  // namespace math
}  // namespace ax
