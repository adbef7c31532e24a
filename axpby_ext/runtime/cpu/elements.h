// From the names of types to the types themselves.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace ax::cpu {

using math::Floats;
using math::kLanes;
using math::load;
using math::store;

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// Calls `f` with a zero of the type.
template <class F>
static auto visit(Type type, F f) {
  switch (type) {
    case Type::b8: return f(bool{});
    case Type::u8: return f(uint8_t{});
    case Type::u16: return f(uint16_t{});
    case Type::u32: return f(uint32_t{});
    case Type::u64: return f(uint64_t{});
    case Type::i8: return f(int8_t{});
    case Type::i16: return f(int16_t{});
    case Type::i32: return f(int32_t{});
    case Type::i64: return f(int64_t{});
    case Type::f16: return f(Float16{});
    case Type::f32: return f(float{});
    case Type::f64: return f(double{});
    case Type::bf16: return f(BFloat16{});
    default: return f(Complex<float>{});
  }
}

template <class T, class... Choices>
constexpr bool is_one_of = (std::is_same_v<T, Choices> || ...);

// How far ahead a loop asks for its input. A block's loops run one after another, so without this
// the memory would sit idle during all but the first.
constexpr int kPrefetchBytes = 2048;

AX_FN void prefetch_ahead(const void* p) {
  // The address may lie past the end of the array.
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(p) + kPrefetchBytes;
  __builtin_prefetch(reinterpret_cast<const void*>(ahead));  // NOLINT(performance-no-int-to-ptr)
}

// For a loop that does little but read, to be called once for each cache line. While it reads four
// pages in order, the next four are fetched side by side, which memory serves a quarter faster.
AX_FN void prefetch_in_streams(const void* p) {
  constexpr uintptr_t kLine = 64;
  constexpr uintptr_t kPage = 4096;
  constexpr uintptr_t kStreams = 4;
  const auto address = reinterpret_cast<uintptr_t>(p);
  const uintptr_t done = address % (kStreams * kPage);
  const uintptr_t line = done / kLine;
  const uintptr_t next = address - done + kStreams * kPage;
  const uintptr_t wanted = next + line % kStreams * kPage + line / kStreams * kLine;
  __builtin_prefetch(reinterpret_cast<const void*>(wanted));  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace ax::cpu
