// Products that overflow or underflow only if the result does, in whatever order the factors come.
#pragma once

#include "math/exp.h"
#include "math/log.h"
#include "math/reduce_sum.h"

namespace ax {
namespace math {

// A step's worth of factors between this and its inverse leave room for the product's low part.
AX_CONST float kModerateFactor = 0x1p10f;

// Past this exponent, a float times the power of two is 0 or infinite.
AX_CONST float kScaleSaturated = 370.0f;

// A k for which |x| / 2^k is near 1, for finite x other than 0.
template <class V>
AX_FN V binary_exponent(V x) {
  return binade(abs(x)).k;
}

// The same and 2^-k, for an x whose inverse is a normal number too.
template <class V>
AX_FN V moderate_exponent(V x) {
  return from_signed(exponent_field(abs(x))) * 0x1p-23f;
}

template <class V>
AX_FN V inverse_scale(V x) {
  return from_bits(kOneBits - exponent_field(abs(x)));
}

template <class V>
AX_FN V times_power_of_two(V x, V n) {
  return scaled_product(x, V{} + 1.0f, within(n, kScaleSaturated) + kRounder);
}

// (high + low) * 2^exponent * 0^zeros * infinity^infinities. A NaN counts as one of each. Keeping
// them apart lets the gradient take a factor out again.
template <class V>
struct Product {
  V high;
  V low;
  V exponent;
  V zeros;
  V infinities;
};

template <class V>
AX_FN Product<V> as_product(V x) {
  const V size = abs(x);
  const V ordinary = where(size > V{} && size < infinity(), x, with_sign(V{} + 1.0f, x));
  const V exponent = binary_exponent(ordinary);
  return {times_power_of_two(ordinary, -exponent), V{}, exponent, where(size > V{}, 0.0f, 1.0f),
          where(size < infinity(), 0.0f, 1.0f)};
}

template <class V>
AX_FN Product<V> times(Product<V> s, V x) {
  const V high = s.high * x;
  s.low = fmadd(s.low, x, fmadd(s.high, x, -high));
  s.high = high;
  return s;
}

template <class V>
AX_FN Product<V> times(Product<V> a, Product<V> b) {
  const Product<V> s = times(a, b.high);
  return {s.high, fmadd(a.high, b.low, s.low), a.exponent + b.exponent, a.zeros + b.zeros,
          a.infinities + b.infinities};
}

template <class V>
AX_FN Product<V> normalised(Product<V> s) {
  const V exponent = moderate_exponent(s.high);
  const V scale = inverse_scale(s.high);
  const V high = s.high + s.low;
  return {high * scale, (s.low - (high - s.high)) * scale, s.exponent + exponent, s.zeros,
          s.infinities};
}

template <class V>
AX_FN V value_of(V mantissa, V exponent, V zeros, V infinities) {
  const V special = where(zeros > V{}, 0.0f, 1.0f) * where(infinities > V{}, infinity(), 1.0f);
  return times_power_of_two(mantissa * special, exponent);
}

template <class V>
AX_FN Product<V> start(Product<V>) {
  return {V{} + 1.0f, V{}, V{}, V{}, V{}};
}

template <class V>
AX_FN auto is_moderate(V x) {
  return abs(x) > 1 / kModerateFactor && abs(x) < kModerateFactor;
}

template <class V>
AX_FN Product<V> step(Product<V> s, Terms<V> x) {
  auto moderate = is_moderate(x.at[0]);
  AX_UNROLL
  for (int i = 1; i < kStepTerms; ++i) {
    if (i < x.count) moderate = moderate && is_moderate(x.at[i]);
  }
  if (any_lane(!moderate)) {
    AX_UNROLL
    for (int i = 0; i < kStepTerms; ++i) {
      if (i < x.count) s = times(s, as_product(x.at[i]));
    }
  } else {
    AX_UNROLL
    for (int i = 0; i < kStepTerms; ++i) {
      if (i < x.count) s = times(s, x.at[i]);
    }
  }
  return normalised(s);
}

template <class V>
AX_FN Product<V> merge(Product<V> a, Product<V> b) {
  return normalised(times(a, b));
}

// The exponent and the two counts, as the digits of one float: a map has few operands. Taking out
// one factor cannot bring an exponent beyond kPackedRange into range, nor a count of 2 to 0.
AX_CONST float kPackedRange = 0x1p12f;
AX_CONST float kZeroDigit = 0x1p14f;
AX_CONST float kInfinityDigit = 0x1p17f;

template <class V>
AX_FN Results<V> finish(Product<V> s, Reduction reduction, V) {
  if (reduction == Reduction::prod)
    return only(value_of(s.high, s.exponent, s.zeros, s.infinities));
  const V packed = within(s.exponent, kPackedRange) + within(s.zeros, 2.0f) * kZeroDigit +
                   within(s.infinities, 2.0f) * kInfinityDigit;
  return {{s.high, packed, packed}};
}

// g times the product of the factors other than x, from the results of Reduction::factors.
template <class V>
AX_FN V other_factors(V x, V g, V mantissa, V packed) {
  // The same bits as below, where no factor is 0 or infinite and the quotient is a normal number.
  const auto plain = is_moderate(mantissa) && abs(packed) <= kPackedRange && packed == rint(packed);
  if (!any_lane(!(plain && is_moderate(x) && abs(g) < kDominant && abs(g) > 1 / kDominant))) {
    return times_power_of_two(mantissa / x * g, packed);
  }
  const V infinities = rint(packed * (1 / kInfinityDigit));
  const V rest = packed - infinities * kInfinityDigit;
  const V zeros = rint(rest * (1 / kZeroDigit));
  const Product<V> own = as_product(x);
  const Product<V> weight = as_product(g);
  return value_of(
      mantissa / own.high * weight.high, rest - zeros * kZeroDigit - own.exponent + weight.exponent,
      zeros - own.zeros + weight.zeros, infinities - own.infinities + weight.infinities);
}

}  // namespace math
}  // namespace ax
