// Stochastic rounding. The noise is a hash of the element's position and of two words of a key, so
// it depends on no thread, layout or back end. Each of those three is the bits of a float.
//
// A run that is resumed from saved optimizer state repeats these bits, so they must never change.
#pragma once

#include "math/binary.h"

namespace ax {
namespace math {

// Its high 24 bits are uniform. The factors are the fractions of the square roots of 53, 59 and 61,
// made odd. With these shifts, a flip of any one bit of an argument leaves no correlation that
// 2^20 draws can show.
template <class V>
AX_FN auto noise(V first, V second, V position) {
  auto x = (to_bits(position) ^ to_bits(first)) * 0x47b5481du;
  x = (x ^ (x >> 16)) + to_bits(first) + to_bits(second);
  x = (x ^ (x >> 13)) * 0xae5f9157u;
  return (x ^ (x >> 16)) * 0xcf6c85d3u;
}

// The noise carries into the kept bits as often as the dropped bits say.
template <class V, class U>
AX_FN V stochastic_bfloat16(V x, U noise) {
  return where(is_nan(x), x, from_bits((to_bits(x) + (noise >> 16)) & 0xffff0000u));
}

// In units of float16's spacing at x, where every step is exact.
template <class V, class U>
AX_FN V stochastic_float16(V x, U noise) {
  const V a = abs(x);
  const V spacing = at_least(from_bits(to_bits(a) & kExponentBits), 0x1p-14f) * 0x1p-10f;
  const V units = a * from_bits(0x7f000000u - to_bits(spacing));
  const V below = floor(units);
  const V chosen = where(from_signed(noise >> 8) * 0x1p-24f < units - below, below + 1.0f, below);
  return with_sign(where(a > 65504.0f, round_to_float16(a), chosen * spacing), x);
}

}  // namespace math
}  // namespace ax
