// Loads and stores of each element type, for the inner loops. It comes before the headers of math/,
// whose templates find only the overloads declared above them.
#pragma once

#include "runtime/cpu/loops.h"
#include "runtime/cpu/simd.h"
// Vectors first, then double.
#include "runtime/cpu/float64.h"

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

// What a loop over elements of type T takes at each step.
template <class T>
constexpr int kStep = is_one_of<T, float, Complex<float>> ? kLanes : 1;

template <class T>
AX_FN T load_step(const T* from) {
  return *from;
}

AX_FN Floats load_step(const float* from) { return load<Floats>(from); }

AX_FN Complex<Floats> load_step(const Complex<float>* from) {
  Complex<Floats> z{};
  for (int i = 0; i < kLanes; ++i) {
    z.re[i] = from[i].re;
    z.im[i] = from[i].im;
  }
  return z;
}

template <class T, class V>
AX_FN void store_step(T* to, V x) {
  math::store(to, x);
}

AX_FN void store_step(Complex<float>* to, Complex<Floats> z) {
  for (int i = 0; i < kLanes; ++i) to[i] = {z.re[i], z.im[i]};
}

template <class T>
AX_FN Floats load_floats(const T* from) {
  if constexpr (std::is_same_v<T, Float16>) {
    return math::from_float16(load<math::Halves>(from));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return math::from_bfloat16(load<math::Halves>(from));
  } else if constexpr (std::is_same_v<T, Complex<float>>) {
    Floats real{};
    for (int i = 0; i < kLanes; ++i) real[i] = from[i].re;
    return real;
  } else {
    // GCC has no vectors of bool.
    using Lane = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    using Wide = std::conditional_t<sizeof(T) < 4, int32_t, Lane>;
    const auto wide = __builtin_convertvector(load<math::Vector<Lane>>(from), math::Vector<Wide>);
    return __builtin_convertvector(wide, Floats);
  }
}

AX_FN void store_floats(float* to, Floats x) { store(to, x); }
AX_FN void store_floats(Float16* to, Floats x) { store(to, math::to_float16(x)); }
AX_FN void store_floats(BFloat16* to, Floats x) { store(to, math::to_bfloat16(x)); }

AX_FN void store_floats(Complex<float>* to, Floats x) {
  for (int i = 0; i < kLanes; ++i) to[i] = {x[i], 0.0f};
}

AX_FN void store_floats(double* to, Floats x) {
  for (int i = 0; i < kLanes; ++i) to[i] = x[i];
}

}  // namespace ax::cpu
