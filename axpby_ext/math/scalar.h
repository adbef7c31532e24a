// The operations that math/ is written in, for one float: a Metal thread, a CUDA thread or a
// scalar on the host. cpu/simd.h has the same ones for vectors. Each is exact or correctly rounded,
// which is why every back end gives the same bits.
#pragma once

#if defined(__METAL_VERSION__)
#define AX_FN inline __attribute__((always_inline))
#define AX_CONST constant constexpr
#define AX_UNROLL _Pragma("clang loop unroll(full)")
#define AX_PER_DIALECT(on_metal, on_cuda, on_host) on_metal
#elif defined(__CUDACC_RTC__)
#define AX_FN __device__ __forceinline__
#define AX_CONST constexpr
#define AX_UNROLL _Pragma("unroll")
#define AX_PER_DIALECT(on_metal, on_cuda, on_host) on_cuda
#else
#include <cstdint>
// Static, so that the linker cannot give one instruction set another's copy of a function.
#define AX_FN [[maybe_unused]] static inline __attribute__((always_inline))
#define AX_CONST [[maybe_unused]] constexpr
#define AX_UNROLL _Pragma("GCC unroll 16")
#define AX_PER_DIALECT(on_metal, on_cuda, on_host) on_host
#endif

namespace ax {
namespace math {

AX_FN uint32_t to_bits(float x) {
  return AX_PER_DIALECT(as_type<uint32_t>(x), __float_as_uint(x), __builtin_bit_cast(uint32_t, x));
}

AX_FN float from_bits(uint32_t x) {
  return AX_PER_DIALECT(as_type<float>(x), __uint_as_float(x), __builtin_bit_cast(float, x));
}

// a * b + c, rounded once.
AX_FN float fmadd(float a, float b, float c) {
  return AX_PER_DIALECT(metal::precise::fma(a, b, c), __fmaf_rn(a, b, c), __builtin_fmaf(a, b, c));
}

AX_FN float sqrt(float x) {
  return AX_PER_DIALECT(metal::precise::sqrt(x), __fsqrt_rn(x), __builtin_sqrtf(x));
}

AX_FN float abs(float x) {
  return AX_PER_DIALECT(metal::precise::fabs(x), fabsf(x), __builtin_fabsf(x));
}

AX_FN float floor(float x) {
  return AX_PER_DIALECT(metal::precise::floor(x), floorf(x), __builtin_floorf(x));
}

AX_FN float ceil(float x) {
  return AX_PER_DIALECT(metal::precise::ceil(x), ceilf(x), __builtin_ceilf(x));
}

// The nearest whole number, halves to even.
AX_FN float rint(float x) {
  return AX_PER_DIALECT(metal::precise::rint(x), rintf(x), __builtin_rintf(x));
}

AX_FN float where(bool condition, float a, float b) { return condition ? a : b; }

AX_FN uint32_t where(bool condition, uint32_t a, uint32_t b) { return condition ? a : b; }

// Whether a condition holds in any lane: the guard of a path that few inputs need. A lane's result
// must not depend on it, or the vector width would change the answer.
AX_FN bool any_lane(bool condition) { return condition; }

}  // namespace math
}  // namespace ax
