// Small steps that the functions of math/ share.
#pragma once

#include "math/scalar.h"

namespace ax {
namespace math {

AX_CONST uint32_t kSignBit = 0x80000000u;
AX_CONST uint32_t kExponentBits = 0x7f800000u;
AX_CONST uint32_t kOneBits = 0x3f800000u;
AX_CONST uint32_t kFractionWidth = 23;
AX_CONST float kExponentBias = 127.0f;
AX_CONST float kLargest = 0x1.fffffep127f;
AX_CONST float kSmallestNormal = 0x1p-126f;

// Floats near this one are whole numbers. Adding it rounds, and leaves the integer in the low bits.
AX_CONST float kRounder = 0x1.8p23f;

// Below this magnitude, x + x^2 rounds to x.
AX_CONST float kNegligible = 0x1p-25f;

// Above this magnitude, x^2 + 1 and x^2 - 1 round to x^2, in float64 too.
AX_CONST float kDominant = 0x1p32f;

AX_FN float infinity() { return from_bits(kExponentBits); }
AX_FN float not_a_number() { return from_bits(0x7fc00000u); }

// c0 + c1 t + c2 t^2 + ...
template <class V>
AX_FN V horner(V t, float c0, float c1) {
  return fmadd(t, c1, c0);
}

template <class V, class... Higher>
AX_FN V horner(V t, float c0, float c1, float c2, Higher... higher) {
  return fmadd(t, horner(t, c1, c2, higher...), c0);
}

template <class V>
AX_FN V clamp(V x, float low, float high) {
  return at_least(at_most(x, high), low);
}

// By its bits: to a GPU that flushes subnormals, they compare equal to 0.
template <class V>
AX_FN auto equals_zero(V x) {
  return (to_bits(x) << 1) == 0u;
}

// y, negated if x has its sign bit set.
template <class V>
AX_FN V times_sign(V y, V x) {
  return from_bits(to_bits(y) ^ (to_bits(x) & kSignBit));
}

template <class V>
AX_FN V with_sign(V y, V x) {
  return from_bits((to_bits(y) & ~kSignBit) | (to_bits(x) & kSignBit));
}

// 1 / x, if x is zero or infinite.
template <class V>
AX_FN V zero_for_infinity(V x) {
  return from_bits(to_bits(x) ^ kExponentBits);
}

// 2^(n + shift) from n + kRounder. It must be a normal number.
template <class V>
AX_FN V power_of_two(V rounded, int shift) {
  return from_bits((to_bits(rounded) << kFractionWidth) +
                   (kOneBits + (uint32_t(shift) << kFractionWidth)));
}

// y where u is positive, infinity where it is 0, and NaN elsewhere.
template <class V>
AX_FN V with_pole(V y, V u) {
  return where(u > 0.0f, y, where(u == 0.0f, infinity(), not_a_number()));
}

// A number with more precision than V has: high + low.
template <class V>
struct Sum {
  V high;
  V low;
};

template <class V, int N>
struct Batch {
  V at[N];
};

}  // namespace math
}  // namespace ax
