// MLX's quantized weights. A row is a little-endian stream of codes of 1 to 8 bits, and each group
// of consecutive codes shares a scale.
#pragma once

#include "math/scalar.h"

namespace ax {

enum class QuantizationMode : uint32_t {
  affine,  // code * scale + bias, with a float scale and bias
  mxfp4,   // E2M1 codes, and a power of two (E8M0) for a scale
  mxfp8,   // E4M3 codes, and the same scale
  nvfp4,   // E2M1 codes, and an E4M3 scale
};

namespace math {

// A float with a sign, kExponent and kMantissa bits, subnormals, and no infinity or NaN. No step
// meets a subnormal float32, which is slow on a CPU and may be flushed on a GPU.
template <uint32_t kExponent, uint32_t kMantissa, class U>
AX_FN auto widen_minifloat(U code) {
  const uint32_t bias = (1u << (kExponent - 1u)) - 1u;
  const U fields = code & ((1u << (kExponent + kMantissa)) - 1u);
  const U normal = (fields << (23u - kMantissa)) + ((127u - bias) << 23);
  const U subnormal = to_bits(from_signed(fields) * from_bits((128u - bias - kMantissa) << 23));
  const U sign = (code >> (kExponent + kMantissa)) << 31;
  return from_bits(where(fields < (1u << kMantissa), subnormal, normal) | sign);
}

// The scale that a byte stands for, in any mode but affine.
AX_FN float decode_scale(QuantizationMode mode, uint32_t byte) {
  if (mode == QuantizationMode::nvfp4) return widen_minifloat<4, 3>(byte);
  return from_bits(byte == 0u ? 0x00400000u : byte << 23);
}

template <class U>
AX_FN auto dequantize(QuantizationMode mode, U code, float scale, float bias) {
  if (mode == QuantizationMode::affine) return fmadd(from_signed(code), scale, bias);
  if (mode == QuantizationMode::mxfp8) return widen_minifloat<4, 3>(code) * scale;
  return widen_minifloat<2, 1>(code) * scale;
}

}  // namespace math
}  // namespace ax
