// The angles of rotary position embeddings. A position of a million times a float32 frequency would
// be off by 0.03 radians, so frequencies and their products are kept in two floats, and counted in
// quarter turns, of which whole ones drop out exactly.
#pragma once

#include "math/trig.h"

namespace ax {

// Which features turn together: i with i + dims / 2, or 2i with 2i + 1.
enum class Pairing : uint32_t { none, halves, neighbours };

namespace math {

template <class V>
AX_FN Sum<V> long_product(Sum<V> a, Sum<V> b) {
  const V high = a.high * b.high;
  return {high, fmadd(a.high, b.high, -high) + fmadd(a.high, b.low, a.low * b.high)};
}

// An infinite b gives 0.
AX_FN Sum<float> long_quotient(Sum<float> a, float b) {
  const float high = a.high / b;
  return {high, where(high == 0.0f, 0.0f, (fmadd(-high, b, a.high) + a.low) / b)};
}

// Exact below 2^48.
AX_FN Sum<float> long_float(int64_t n) {
  const int32_t last_digits = int32_t(n & 0xffffff);
  const float upper = float(n - last_digits);
  const float high = upper + float(last_digits);
  return {high, float(last_digits) - (high - upper)};
}

template <class V>
AX_FN V modulo_turn(V quarters) {
  return fmadd(rint(quarters * 0.25f), -4.0f, quarters);
}

// `rate` is in quarter turns for each position.
template <class V>
AX_FN Circular<V> rotation_at(Sum<V> position, Sum<V> rate, float gain) {
  const Sum<V> quarters = long_product(position, rate);
  const V high = modulo_turn(quarters.high);
  const V low = modulo_turn(quarters.low);
  const V rounded = (high + low) + kRounder;
  const V exact = high - (rounded - kRounder);
  const V rest = exact + low;
  const Sum<V> radians =
      long_product(Sum<V>{rest, (exact - rest) + low}, Sum<V>{V{} + kHalfPi, V{} + kHalfPiLow});
  const Circular<V> unit = circular(Angle<V>{rounded, radians.high, radians.low});
  return {unit.sin * gain, unit.cos * gain};
}

// The second of a pair. The first is the same with the sine negated.
template <class V>
AX_FN V rotated(V own, V partner, V cos, V sin) {
  return fmadd(own, cos, partner * sin);
}

}  // namespace math
}  // namespace ax
