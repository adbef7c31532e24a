// Combines parts of the reductions whose order cannot change the answer.
#pragma once

#include "families/reduce/params.h"
#include "runtime/gpu/kernels/atomics.h"

#define AX_SIGNED_ATOMIC(name, cuda_name)                                                        \
  AX_FN void atomic_signed_##name(AX_DEVICE uint32_t* word, uint32_t value) {                    \
    AX_PER_DIALECT(                                                                              \
        metal::atomic_fetch_##name##_explicit(reinterpret_cast<device metal::atomic_int*>(word), \
                                              int32_t(value), metal::memory_order_relaxed),      \
        cuda_name(reinterpret_cast<int32_t*>(word), int32_t(value)), );                          \
  }

namespace ax {
namespace gpu {

AX_ATOMIC(and, atomicAnd)
AX_SIGNED_ATOMIC(min, atomicMin)
AX_SIGNED_ATOMIC(max, atomicMax)

// Results are 32-bit integers, or bools that fill whole words.
AX_FN void combine_atomically(Output out, int64_t offset, uint32_t value) {
  const Reduction reduction = spec::reduction();
  const Type type = type_at(kResultSlot);
  AX_DEVICE uint32_t* word =
      reinterpret_cast<AX_DEVICE uint32_t*>(out) + offset * size_of(type) / 4;
  const uint32_t bit = 1u << (offset % 4 * 8);
  if (reduction == Reduction::any && value != 0u) atomic_or(word, bit);
  if (reduction == Reduction::all && value == 0u) atomic_and(word, ~bit);
  if (reduction == Reduction::sum) atomic_add(word, value);
  if (reduction == Reduction::min && type == Type::u32) atomic_min(word, value);
  if (reduction == Reduction::max && type == Type::u32) atomic_max(word, value);
  if (reduction == Reduction::min && type == Type::i32) atomic_signed_min(word, value);
  if (reduction == Reduction::max && type == Type::i32) atomic_signed_max(word, value);
}

}  // namespace gpu
}  // namespace ax
