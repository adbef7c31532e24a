// The operations that math/ is written in, for one float: a Metal thread, a CUDA thread or a
// scalar on the host. runtime/cpu/simd.h has the same ones for vectors. Each is exact or correctly
// rounded, which is why every back end gives the same bits.
#pragma once

#if defined(__METAL_VERSION__)
// Static, since each family is compiled apart, with constants of its own, and then linked.
#define AX_FN static inline __attribute__((always_inline))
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

// a - b * trunc(a / b), exactly.
AX_FN float fmod(float a, float b) {
  return AX_PER_DIALECT(metal::precise::fmod(a, b), fmodf(a, b), __builtin_fmodf(a, b));
}

// The bits as a signed integer, converted.
AX_FN float from_signed(uint32_t x) { return float(int32_t(x)); }

// A NaN in x is kept. The bound must be neither NaN nor zero, where instruction sets disagree.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
AX_FN float at_most(float x, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}

AX_FN float at_least(float x, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}
#else
AX_FN float at_most(float x, float bound) { return bound < x ? bound : x; }
AX_FN float at_least(float x, float bound) { return bound > x ? bound : x; }
#endif

// 1 / b, a / b and sqrt(x), correctly rounded, where operands and result are NaN or have
// magnitudes in [2^-100, 2^120]. Also a and x may be +0, and a any positive number if b is 2.
// CUDA's own take these same steps, and a branch for other operands that doubles their cost.
#if defined(__CUDA_ARCH__)
AX_FN float reciprocal(float b) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(b));
  return fmadd(y, fmadd(-b, y, 1.0f), y);
}

AX_FN float quotient(float a, float b) {
  const float y = reciprocal(b);
  const float q = a * y;
  return fmadd(y, fmadd(-b, q, a), q);
}

AX_FN float root(float x) {
  float y;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x + 0x1p-126f));
  const float s = x * y;
  return fmadd(fmadd(-s, s, x), 0.5f * y, s);
}
#else
AX_FN float reciprocal(float b) { return 1.0f / b; }
AX_FN float quotient(float a, float b) { return a / b; }
AX_FN float root(float x) { return sqrt(x); }
#endif

template <class V>
AX_FN auto is_nan(V x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

AX_FN float where(bool condition, float a, float b) { return condition ? a : b; }

AX_FN uint32_t where(bool condition, uint32_t a, uint32_t b) { return condition ? a : b; }

// Whether a condition holds in any lane: the guard of a path that few inputs need. A lane's result
// must not depend on it, or the vector width would change the answer.
AX_FN bool any_lane(bool condition) { return condition; }

// For the rare path that takes one lane at a time.
AX_FN int lane_count(float) { return 1; }
AX_FN float lane(float x, int) { return x; }
AX_FN float with_lane(float, int, float value) { return value; }

}  // namespace math
}  // namespace ax
