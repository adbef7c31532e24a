// How the shared kernel source is spelt for NVRTC, which has no standard headers.
#pragma once

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

// Unspecialised, a kernel keeps all its branches: one compilation then checks them all.
#if defined(AX_UNSPECIALISED)
#define AX_SWITCH __device__ __noinline__
#define AX_CONSTANT(type, name, index) \
  __constant__ uint32_t name##_value;  \
  AX_FN type name() { return type(name##_value); }
#else
#define AX_SWITCH AX_FN
#define AX_CONSTANT(type, name, index) \
  AX_FN constexpr type name() { return type(AX_CONSTANT_##index); }
#define AX_ONLY_IF(condition) if constexpr (condition)
#define AX_IF_KNOWN(value, otherwise) (value)
// One more than are used, so that an array is never empty.
#define AX_IN_USE(used, most) ((used) < (most) ? (used) + 1 : (most))
#endif

#define AX_DEFINE_CONSTANTS(LIST) \
  namespace spec {                \
  LIST(AX_CONSTANT)               \
  }

#include "math/half.h"
#include "runtime/gpu/kernels/interface.h"

#define AX_DEVICE
#define AX_GROUP
#define AX_SHARED __shared__
#define AX_THREAD
#define AX_PARAM const
#define AX_NO_UNROLL _Pragma("unroll 1")

// A template, so that only the kernel asked for is compiled.
#define AX_KERNEL \
  template <int>  \
  __global__ __launch_bounds__(ax::gpu::kThreads) void
#define AX_INPUT(name, slot) const uint8_t* name
#define AX_OUTPUT(name, slot) uint8_t* name
#define AX_PARAMS(Params, slot) const __grid_constant__ Params params
#define AX_GROUP_ARRAY_PARAMETER(T, name)
#define AX_GROUP_ARRAY(T, name, most_bytes) __shared__ T name[(most_bytes) / sizeof(T)]
#define AX_POSITION (Position{blockIdx.y * gridDim.x + blockIdx.x, int(threadIdx.x)})

namespace ax {
namespace gpu {

AX_FN void barrier() { __syncthreads(); }

AX_FN uint32_t multiply_high(uint32_t a, uint32_t b) { return __umulhi(a, b); }

AX_FN float widen_float16(uint32_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(uint16_t(bits)));
  return x;
}

#if __CUDA_ARCH__ >= 800
AX_FN uint32_t narrow_float16_pair(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

AX_FN uint32_t narrow_bfloat16_pair(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#else
AX_FN uint32_t narrow_float16_pair(float low, float high) {
  return math::narrow_float16(low) | math::narrow_float16(high) << 16;
}

AX_FN uint32_t narrow_bfloat16_pair(float low, float high) {
  return math::narrow_bfloat16(low) | math::narrow_bfloat16(high) << 16;
}
#endif

}  // namespace gpu
}  // namespace ax
