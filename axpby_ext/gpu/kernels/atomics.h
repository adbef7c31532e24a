// Relaxed atomics on 32-bit words of device memory: the only ones that every Metal GPU has.
#pragma once

#include "gpu/kernels/memory.h"

#define AX_ATOMIC(name, cuda_name)                                                                \
  AX_FN uint32_t atomic_##name(AX_DEVICE uint32_t* word, uint32_t value) {                        \
    return AX_PER_DIALECT(                                                                        \
        metal::atomic_fetch_##name##_explicit(reinterpret_cast<device metal::atomic_uint*>(word), \
                                              value, metal::memory_order_relaxed),                \
        cuda_name(word, value), );                                                                \
  }

namespace ax {
namespace gpu {

// Each returns the word's previous value, and compares as unsigned.
AX_ATOMIC(add, atomicAdd)
AX_ATOMIC(min, atomicMin)
AX_ATOMIC(max, atomicMax)
AX_ATOMIC(or, atomicOr)

}  // namespace gpu
}  // namespace ax
