// Reduces an angle of any size by multiples of pi / 2.
#pragma once

#include "math/coefficients.h"

namespace ax {
namespace math {

// Up to here, three floats of pi / 2 are enough.
AX_CONST float kHugeAngle = 0x1p17f;

// n pi / 2 + high + low, with |high| at most a little over pi / 4.
template <class V>
struct Angle {
  V rounded;  // n + kRounder; only n modulo 4 counts
  V high;
  V low;
};

// The 64 bits that start `offset` bits into `upper`.
AX_FN uint64_t bit_window(uint64_t upper, uint64_t lower, uint32_t offset) {
  return upper << offset | lower >> 1u >> (63 - offset);
}

// Payne and Hanek's method. The significand times 96 digits of 2 / pi, starting after those that
// give only whole turns, is the number of quarter turns modulo 4 to 62 binary places. No float
// comes so near a multiple of pi / 2 that more than 30 of them cancel.
AX_FN Angle<float> reduce_huge_angle(float a) {
  const uint64_t significand = (to_bits(a) & 0x7fffffu) | 0x800000u;
  const uint32_t start = (to_bits(a) >> kFractionWidth) - 136;
  const bool late = start >= 64;
  const uint64_t first = late ? kTwoOverPiDigits1 : kTwoOverPiDigits0;
  const uint64_t second = late ? kTwoOverPiDigits2 : kTwoOverPiDigits1;
  const uint64_t third = late ? kTwoOverPiDigits3 : kTwoOverPiDigits2;
  const uint64_t quarters = significand * bit_window(first, second, start & 63u) +
                            (significand * (bit_window(second, third, start & 63u) >> 32u) >> 32u);
  const float n = from_signed(uint32_t((quarters + (uint64_t(1) << 61u)) >> 62u));

  // The signed fraction, in three pieces that floats hold exactly.
  const float top = from_signed(uint32_t(quarters >> 30u) & 0xffffff00u) * 0x1p-32f;
  const float middle = from_signed(uint32_t(quarters >> 14u) & 0xffffffu) * 0x1p-48f;
  const float bottom = from_signed(uint32_t(quarters) & 0x3fffu) * 0x1p-62f;
  const float fraction = top + middle;
  const float rest = ((top - fraction) + middle) + bottom;
  const float high = fraction * kHalfPi;
  const float low =
      fmadd(rest, kHalfPi, fmadd(fraction, kHalfPiLow, fmadd(fraction, kHalfPi, -high)));
  return {n + kRounder, high, low};
}

// For a >= 0, by Cody and Waite's method. Infinity gives NaN.
template <class V>
AX_FN Angle<V> reduce_angle(V a) {
  const V rounded = fmadd(a, kTwoOverPi, kRounder);
  const V n = rounded - kRounder;
  const V exact = fmadd(n, -kHalfPi, a);
  // Not fused, so that exact - high is exact too.
  const V high = exact - n * kHalfPiLow;
  Angle<V> angle = {rounded, high, fmadd(n, -kHalfPiLowest, fmadd(n, -kHalfPiLow, exact - high))};
  if (any_lane(a > kHugeAngle)) {
    for (int i = 0; i < lane_count(a); ++i) {
      if (lane(a, i) > kHugeAngle && lane(a, i) < infinity()) {
        const Angle<float> huge = reduce_huge_angle(lane(a, i));
        angle = {with_lane(angle.rounded, i, huge.rounded), with_lane(angle.high, i, huge.high),
                 with_lane(angle.low, i, huge.low)};
      }
    }
  }
  return angle;
}

}  // namespace math
}  // namespace ax
