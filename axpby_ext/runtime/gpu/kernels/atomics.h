// Relaxed atomics on device or threadgroup memory. What a GPU lacks is built from those on 32-bit
// integers. A `Word` is a pointer to uint32_t.
#pragma once

#include "runtime/gpu/kernels/memory.h"

#define AX_ATOMIC(name, cuda_name)                                                            \
  template <class Word>                                                                       \
  AX_FN uint32_t atomic_##name(Word word, uint32_t value) {                                   \
    return AX_PER_DIALECT(metal::atomic_fetch_##name##_explicit(as_atomic(word), value,       \
                                                                metal::memory_order_relaxed), \
                          cuda_name(word, value), );                                          \
  }

namespace ax {
namespace gpu {

#if defined(__METAL_VERSION__)
AX_FN device metal::atomic_uint* as_atomic(device uint32_t* word) {
  return reinterpret_cast<device metal::atomic_uint*>(word);
}

AX_FN threadgroup metal::atomic_uint* as_atomic(threadgroup uint32_t* word) {
  return reinterpret_cast<threadgroup metal::atomic_uint*>(word);
}
#endif

// Each returns the word's previous value, and compares as unsigned.
AX_ATOMIC(add, atomicAdd)
AX_ATOMIC(min, atomicMin)
AX_ATOMIC(max, atomicMax)
AX_ATOMIC(or, atomicOr)

template <class Word>
AX_FN uint32_t atomic_read(Word word) {
  return AX_PER_DIALECT(metal::atomic_load_explicit(as_atomic(word), metal::memory_order_relaxed),
                        *static_cast<volatile uint32_t*>(word), );
}

// Stores `value` if the word is `seen`. If it fails, `seen` becomes what the word was.
template <class Word>
AX_FN bool atomic_replace(Word word, AX_THREAD uint32_t& seen, uint32_t value) {
  const uint32_t expected = seen;
  return AX_PER_DIALECT(
      ((void)expected, metal::atomic_compare_exchange_weak_explicit(as_atomic(word), &seen, value,
                                                                    metal::memory_order_relaxed,
                                                                    metal::memory_order_relaxed)),
      (seen = atomicCAS(word, expected, value)) == expected, );
}

template <class Word>
AX_FN void add_float_by_replacing(Word word, float term) {
  uint32_t seen = atomic_read(word);
  uint32_t sum;
  do {
    sum = math::to_bits(math::from_bits(seen) + term);
  } while (sum != seen && !atomic_replace(word, seen, sum));
}

#if defined(__METAL_VERSION__)
// Metal has float atomics for device memory alone.
AX_FN void atomic_add_float(device uint32_t* word, float term) {
  metal::atomic_fetch_add_explicit(reinterpret_cast<device metal::atomic_float*>(word), term,
                                   metal::memory_order_relaxed);
}

AX_FN void atomic_add_float(threadgroup uint32_t* word, float term) {
  add_float_by_replacing(word, term);
}
#else
// CUDA's own addition flushes subnormals in device memory. With a term this large, a subnormal
// would be rounded away in any case, and the result cannot be one.
AX_CONST float kSmallestUnflushedTerm = 0x1p-100f;

AX_FN void atomic_add_float(uint32_t* word, float term) {
  if (__isShared(word) || !(math::abs(term) < kSmallestUnflushedTerm)) {
    atomicAdd(reinterpret_cast<float*>(word), term);
    return;
  }
  add_float_by_replacing(word, term);
}
#endif

// Adds to a 64-bit integer, low word first. It is right once all additions are done.
template <class Word>
AX_FN void atomic_add_wide(Word words, Bits term) {
#if defined(__METAL_VERSION__)
  const uint32_t carry = atomic_add(words, term.low) > ~term.low;
  atomic_add(words + 1, term.high + carry);
#else
  atomicAdd(reinterpret_cast<uint64_t*>(words), uint64_t(to_integer(term, Type::u64)));
#endif
}

}  // namespace gpu
}  // namespace ax
