// How the shared kernel source is spelt in Metal.
#pragma once

#include <metal_stdlib>

// Only explicit fused multiply-adds, as on the other back ends. Source compiled at run time gets no
// flag to say so. The first spelling is Metal's own; the second is that of the clang beneath it.
#pragma METAL fp contract(off)
#pragma clang fp contract(off)

#define AX_CONSTANT(type, name, index)                     \
  constant uint name##_value [[function_constant(index)]]; \
  AX_FN type name() { return type(name##_value); }
#define AX_DEFINE_CONSTANTS(LIST) \
  namespace spec {                \
  LIST(AX_CONSTANT)               \
  }

#include "math/half.h"
#include "runtime/gpu/kernels/interface.h"

#define AX_DEVICE device
#define AX_GROUP threadgroup
#define AX_SHARED threadgroup
#define AX_THREAD thread
#define AX_PARAM const constant
#define AX_NO_UNROLL _Pragma("clang loop unroll(disable)")
// A big switch on a constant. Not forced inline: the metallib would hold a copy for every call.
#define AX_SWITCH static inline

#define AX_ENTRY [[kernel, max_total_threads_per_threadgroup(256)]]
// At run time the entry points are templates, so that only the one asked for is compiled.
#if defined(AX_ONE_KERNEL)
#define AX_KERNEL \
  template <int>  \
  AX_ENTRY void
#define AX_INSTANTIATE(name) template [[host_name(#name)]] [[kernel]] decltype(name<0>) name<0>;
#else
#define AX_KERNEL AX_ENTRY void
#endif
#define AX_INPUT(name, slot) const device uint8_t* name [[buffer(slot)]]
#define AX_OUTPUT(name, slot) device uint8_t* name [[buffer(slot)]]
#define AX_PARAMS(Params, slot)                                                                 \
  const constant Params &params [[buffer(slot)]], uint3 group [[threadgroup_position_in_grid]], \
      uint3 groups [[threadgroups_per_grid]], uint member [[thread_index_in_threadgroup]]
// Threadgroup memory whose length the launch gives, so that a core can hold several groups. The
// first follows AX_PARAMS, with no comma between them, and the second stands in the body.
#define AX_GROUP_ARRAY_PARAMETER(T, name) , threadgroup T* name [[threadgroup(0)]]
#define AX_GROUP_ARRAY(T, name, most_bytes) (void)name
#define AX_POSITION (Position{group.y * groups.x + group.x, int(member)})

static_assert(ax::gpu::kThreads == 256, "AX_ENTRY repeats it");

namespace ax {
namespace gpu {

AX_FN void barrier() { metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup); }

// Not metal::mulhi, which has crashed Apple's compiler (SPIRV-Cross, issue 2385).
AX_FN uint32_t multiply_high(uint32_t a, uint32_t b) { return uint32_t(uint64_t(a) * b >> 32); }

AX_FN float widen_float16(uint32_t bits) { return float(as_type<half>(uint16_t(bits))); }

AX_FN uint32_t narrow_float16_pair(float low, float high) {
  return uint32_t(as_type<uint16_t>(half(low))) | uint32_t(as_type<uint16_t>(half(high))) << 16;
}

AX_FN uint32_t narrow_bfloat16_pair(float low, float high) {
  return math::narrow_bfloat16(low) | math::narrow_bfloat16(high) << 16;
}

}  // namespace gpu
}  // namespace ax
