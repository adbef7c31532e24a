// Loads and stores for buffers whose element type is a specialisation constant.
#pragma once

#include "runtime/gpu/kernels/interface.h"

namespace ax {
namespace gpu {

typedef const AX_DEVICE uint8_t* Input;
typedef AX_DEVICE uint8_t* Output;

AX_FN uint32_t of_slot(uint32_t first, uint32_t more, int slot) {
  const uint32_t word = slot < kSlotsInWord ? first : more;
  return (word >> (slot % kSlotsInWord * kSlotBits)) & ((1u << kSlotBits) - 1u);
}

AX_FN Type type_at(int slot) { return Type(of_slot(spec::types(), spec::more_types(), slot)); }

AX_FN Access access_at(int slot) {
  return Access(of_slot(spec::accesses(), spec::more_accesses(), slot));
}

// An element of any type, in the low bits.
struct Bits {
  uint32_t low;
  uint32_t high;
};

template <class T, int N>
struct Run {
  T at[N];
};

AX_FN Bits bits_of(float x) { return {math::to_bits(x), 0u}; }

AX_FN Bits bits_of(Complex<float> z) { return {math::to_bits(z.re), math::to_bits(z.im)}; }

AX_FN Bits bits_of(int64_t n) { return {uint32_t(n), uint32_t(uint64_t(n) >> 32)}; }

AX_FN int64_t to_integer(Bits x, Type type) {
  switch (type) {
    case Type::i8: return int8_t(x.low);
    case Type::i16: return int16_t(x.low);
    case Type::i32: return int32_t(x.low);
    case Type::i64:
    case Type::u64: return int64_t(uint64_t(x.high) << 32 | x.low);
    default: return x.low;
  }
}

AX_FN float to_float(Bits x, Type type) {
  switch (type) {
    case Type::f32:
    case Type::c64: return math::from_bits(x.low);
    case Type::f16: return widen_float16(x.low);
    case Type::bf16: return math::widen_bfloat16(x.low);
    case Type::u64: return float(uint64_t(to_integer(x, type)));
    case Type::i64: return float(to_integer(x, type));
    case Type::u32: return float(x.low);
    default: return float(int32_t(to_integer(x, type)));
  }
}

AX_FN Complex<float> to_complex(Bits x, Type type) {
  return {to_float(x, type), type == Type::c64 ? math::from_bits(x.high) : 0.0f};
}

template <class Index>
AX_FN Bits load(Input from, Type type, Index index) {
  switch (size_of(type)) {
    case 1: return {from[index], 0u};
    case 2: return {reinterpret_cast<const AX_DEVICE uint16_t*>(from)[index], 0u};
    case 4: return {reinterpret_cast<const AX_DEVICE uint32_t*>(from)[index], 0u};
    default: {
      const uint2 words = reinterpret_cast<const AX_DEVICE uint2*>(from)[index];
      return {words.x, words.y};
    }
  }
}

// N elements from an index that is a multiple of N, in a buffer aligned to match. They must fill at
// least a word.
template <int N, class Index>
AX_FN Run<Bits, N> load_vector(Input from, Type type, Index index) {
  const int size = size_of(type);
  const Input start = from + int64_t(index) * size;
  uint32_t words[2 * N] = {};
  if (N * size == 4) {
    words[0] = load(start, Type::u32, 0).low;
  } else if (N * size == 8) {
    const Bits pair = load(start, Type::u64, 0);
    words[0] = pair.low;
    words[1] = pair.high;
  }
  AX_UNROLL
  for (int i = 0; i < N / 2; ++i) {
    if ((i + 1) * kVectorBytes > N * size) continue;
    const uint4 quad = reinterpret_cast<const AX_DEVICE uint4*>(start)[i];
    words[4 * i] = quad.x;
    words[4 * i + 1] = quad.y;
    words[4 * i + 2] = quad.z;
    words[4 * i + 3] = quad.w;
  }
  Run<Bits, N> run;
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    run.at[i].low = size == 1   ? (words[i / 4] >> (i % 4 * 8)) & 0xffu
                    : size == 2 ? (words[i / 2] >> (i % 2 * 16)) & 0xffffu
                    : size == 4 ? words[i]
                                : words[2 * i];
    run.at[i].high = size == 8 ? words[2 * i + 1] : 0u;
  }
  return run;
}

template <int N, class Index>
AX_FN Run<float, N> load_floats(Input from, Type type, Index index) {
  const Run<Bits, N> bits = load_vector<N>(from, type, index);
  Run<float, N> values;
  AX_UNROLL
  for (int i = 0; i < N; ++i) values.at[i] = to_float(bits.at[i], type);
  return values;
}

template <int N>
AX_FN Run<Bits, N> repeat(Bits x) {
  Run<Bits, N> run;
  AX_UNROLL
  for (int i = 0; i < N; ++i) run.at[i] = x;
  return run;
}

// The first `count` of N elements, which may be none; the others are zero.
template <int N, class Index>
AX_FN Run<Bits, N> load_run(Input from, Type type, bool aligned, Index index, Index stride,
                            int count) {
  if (aligned && count >= N) return load_vector<N>(from, type, index);
  Run<Bits, N> run;
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    run.at[i] = i < count ? load(from, type, index + i * stride) : Bits{0u, 0u};
  }
  return run;
}

// Stores take a half type's values as float32, and round them.
AX_FN uint32_t narrow_pair(Bits first, Bits second, Type type) {
  const float a = math::from_bits(first.low);
  const float b = math::from_bits(second.low);
  if (type == Type::f16) return narrow_float16_pair(a, b);
  if (type == Type::bf16) return narrow_bfloat16_pair(a, b);
  return (first.low & 0xffffu) | second.low << 16;
}

template <class Index>
AX_FN void store(Output to, Type type, Index index, Bits x) {
  const int size = size_of(type);
  if (size == 1) to[index] = uint8_t(x.low);
  if (size == 2)
    reinterpret_cast<AX_DEVICE uint16_t*>(to)[index] = uint16_t(narrow_pair(x, x, type));
  if (size == 4) reinterpret_cast<AX_DEVICE uint32_t*>(to)[index] = x.low;
  if (size == 8) reinterpret_cast<AX_DEVICE uint2*>(to)[index] = uint2{x.low, x.high};
}

template <int N, class Index>
AX_FN void store_vector(Output to, Type type, Index index, Run<Bits, N> run) {
  const int size = size_of(type);
  const Output start = to + int64_t(index) * size;
  uint32_t words[2 * N] = {};
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    if (size == 1) words[i / 4] |= (run.at[i].low & 0xffu) << (i % 4 * 8);
    if (size == 2 && i % 2 == 0) words[i / 2] = narrow_pair(run.at[i], run.at[i | 1], type);
    if (size == 4) words[i] = run.at[i].low;
    if (size == 8) {
      words[2 * i] = run.at[i].low;
      words[2 * i + 1] = run.at[i].high;
    }
  }
  if (N * size == 4) store(start, Type::u32, 0, Bits{words[0], 0u});
  if (N * size == 8) store(start, Type::u64, 0, Bits{words[0], words[1]});
  AX_UNROLL
  for (int i = 0; i < N / 2; ++i) {
    if ((i + 1) * kVectorBytes > N * size) continue;
    reinterpret_cast<AX_DEVICE uint4*>(start)[i] =
        uint4{words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
  }
}

// Stores the first `count` of N consecutive elements.
template <int N, class Index>
AX_FN void store_run(Output to, Type type, bool aligned, Index index, int count, Run<Bits, N> run) {
  if (aligned && count >= N) return store_vector<N>(to, type, index, run);
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i < count) store(to, type, index + i, run.at[i]);
  }
}

}  // namespace gpu
}  // namespace ax
