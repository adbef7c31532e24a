// The operations of math/scalar.h for the widest vector of the instruction set being compiled.
// Every intrinsic in the project is here. Include it before any other header of math/, whose
// templates find only the overloads declared above them.
#pragma once

#include <type_traits>

#include "math/scalar.h"

#if defined(__AVX512F__)
#include <immintrin.h>
#define AX_PER_ISA(avx512, avx2, neon, baseline) avx512
#elif defined(__AVX2__)
#include <immintrin.h>
#define AX_PER_ISA(avx512, avx2, neon, baseline) avx2
#elif defined(__aarch64__)
#include <arm_neon.h>
#define AX_PER_ISA(avx512, avx2, neon, baseline) neon
#else
#define AX_PER_ISA(avx512, avx2, neon, baseline) baseline
#endif

namespace ax::math {

constexpr int kLanes = AX_PER_ISA(16, 8, 4, 4);

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kLanes * sizeof(T))));  // NOLINT(modernize-use-using)
};

template <class T>
using Vector = typename VectorOf<T>::type;

using Floats = Vector<float>;
using Words = Vector<uint32_t>;
using Halves = Vector<uint16_t>;
using Mask = Vector<int32_t>;

// Memory need not be aligned: MLX's CPU buffers are aligned to 8 bytes only.
template <class V>
AX_FN V load(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof(V));
  return v;
}

template <class V>
AX_FN void store(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof(V));
}

AX_FN Floats splat(float x) { return x - Floats{}; }  // a sum would lose the sign of -0
AX_FN Floats splat(Floats x) { return x; }
AX_FN Words splat(uint32_t x) { return x + Words{}; }
AX_FN Words splat(Words x) { return x; }

AX_FN Words to_bits(Floats x) { return __builtin_bit_cast(Words, x); }
AX_FN Floats from_bits(Words x) { return __builtin_bit_cast(Floats, x); }

// Applies a scalar function to each lane.
template <class F, class... V>
AX_FN Floats by_lane(F f, V... v) {
  Floats result{};
  for (int i = 0; i < kLanes; ++i) result[i] = f(v[i]...);
  return result;
}

template <class A, class B, class C>
  requires(std::is_same_v<A, Floats> || std::is_same_v<B, Floats> || std::is_same_v<C, Floats>)
AX_FN Floats fmadd(A a, B b, C c) {
  const Floats x = splat(a);
  const Floats y = splat(b);
  const Floats z = splat(c);
  return AX_PER_ISA(_mm512_fmadd_ps(x, y, z), _mm256_fmadd_ps(x, y, z), vfmaq_f32(z, x, y),
                    by_lane([](auto... v) { return fmadd(v...); }, x, y, z));
}

AX_FN Floats sqrt(Floats x) {
  return AX_PER_ISA(_mm512_sqrt_ps(x), _mm256_sqrt_ps(x), vsqrtq_f32(x),
                    by_lane([](float v) { return sqrt(v); }, x));
}

AX_FN Floats abs(Floats x) { return from_bits(to_bits(x) & 0x7fffffffu); }

AX_FN Floats floor(Floats x) {
  return AX_PER_ISA(_mm512_roundscale_ps(x, _MM_FROUND_FLOOR), _mm256_floor_ps(x), vrndmq_f32(x),
                    by_lane([](float v) { return floor(v); }, x));
}

AX_FN Floats ceil(Floats x) {
  return AX_PER_ISA(_mm512_roundscale_ps(x, _MM_FROUND_CEIL), _mm256_ceil_ps(x), vrndpq_f32(x),
                    by_lane([](float v) { return ceil(v); }, x));
}

AX_FN Floats rint(Floats x) {
  return AX_PER_ISA(_mm512_roundscale_ps(x, _MM_FROUND_NINT), _mm256_round_ps(x, _MM_FROUND_NINT),
                    vrndnq_f32(x), by_lane([](float v) { return rint(v); }, x));
}

AX_FN Floats fmod(Floats a, Floats b) {
  return by_lane([](float x, float y) { return fmod(x, y); }, a, b);
}

AX_FN Floats from_signed(Words x) { return __builtin_convertvector(Mask(x), Floats); }

template <class B>
AX_FN Floats at_most(Floats x, B bound) {
  const Floats b = splat(bound);
  return AX_PER_ISA(_mm512_min_ps(b, x), _mm256_min_ps(b, x), vminq_f32(b, x), b < x ? b : x);
}

template <class B>
AX_FN Floats at_least(Floats x, B bound) {
  const Floats b = splat(bound);
  return AX_PER_ISA(_mm512_max_ps(b, x), _mm256_max_ps(b, x), vmaxq_f32(b, x), b > x ? b : x);
}

AX_FN Floats reciprocal(Floats b) { return 1.0f / b; }
AX_FN Floats quotient(Floats a, Floats b) { return a / b; }
AX_FN Floats root(Floats x) { return sqrt(x); }

template <class A, class B>
AX_FN auto where(Mask condition, A a, B b) {
  return condition ? splat(a) : splat(b);
}

AX_FN bool any_lane(Mask m) {
  return AX_PER_ISA(_mm512_movepi32_mask(__m512i(m)), _mm256_movemask_ps(__m256(m)),
                    vmaxvq_u32(uint32x4_t(m)), (m[0] | m[1] | m[2] | m[3])) != 0;
}

AX_FN int lane_count(Floats) { return kLanes; }
AX_FN float lane(Floats x, int i) { return x[i]; }

AX_FN Floats with_lane(Floats x, int i, float value) {
  x[i] = value;
  return x;
}

AX_FN Words extend(Halves h) {
  return Words(AX_PER_ISA(_mm512_cvtepu16_epi32(__m256i(h)), _mm256_cvtepu16_epi32(__m128i(h)),
                          vmovl_u16(h), __builtin_convertvector(h, Words)));
}

// Lanes must be below 2^16.
AX_FN Halves truncate(Words w) {
  return Halves(AX_PER_ISA(
      _mm512_cvtepi32_epi16(__m512i(w)),
      _mm_packus_epi32(_mm256_castsi256_si128(__m256i(w)), _mm256_extracti128_si256(__m256i(w), 1)),
      vmovn_u32(w), __builtin_convertvector(w, Halves)));
}

}  // namespace ax::math

#include "math/half.h"

namespace ax::math {

AX_FN Floats from_float16(Halves h) {
  return AX_PER_ISA(_mm512_cvtph_ps(__m256i(h)), _mm256_cvtph_ps(__m128i(h)),
                    vcvt_f32_f16(vreinterpret_f16_u16(h)), widen_float16(extend(h)));
}

AX_FN Halves to_float16(Floats x) {
  return Halves(AX_PER_ISA(_mm512_cvtps_ph(x, _MM_FROUND_NINT), _mm256_cvtps_ph(x, _MM_FROUND_NINT),
                           vreinterpret_u16_f16(vcvt_f16_f32(x)), truncate(narrow_float16(x))));
}

AX_FN Floats from_bfloat16(Halves h) { return widen_bfloat16(extend(h)); }

AX_FN Halves to_bfloat16(Floats x) { return truncate(narrow_bfloat16(x)); }

}  // namespace ax::math
