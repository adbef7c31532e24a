// The loops of the functions in math/maps.h.
#pragma once

#include "cpu/float64.h"
#include "cpu/loops/elements.h"
#include "math/functions.h"
#include "math/integer.h"
#include "math/linear.h"
#include "math/maps.h"
#include "math/reducers.h"

// An output may be an operand, but no step reads what another writes. Knowing so, GCC vectorises
// the loops over integers.
#if defined(__clang__)
#define AX_INDEPENDENT
#else
#define AX_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace ax::cpu {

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

// All four operands are loaded; the compiler drops the loads of those that F ignores.
template <class T, class F>
static void map_loop(const void* const* operands, void* out, int64_t n) {
  const auto* a = static_cast<const T*>(operands[0]);
  const auto* b = static_cast<const T*>(operands[1]);
  const auto* c = static_cast<const T*>(operands[2]);
  const auto* d = static_cast<const T*>(operands[3]);
  AX_INDEPENDENT
  for (int64_t i = 0; i < n; i += kStep<T>) {
    if constexpr (std::is_same_v<T, float>) prefetch_ahead(a + i);
    store_step(static_cast<T*>(out) + i,
               F{}(load_step(a + i), load_step(b + i), load_step(c + i), load_step(d + i)));
  }
}

#define AX_MAP_LOOP(name, ...)                                                                   \
  case Map::name: {                                                                              \
    const auto f = []<class V>([[maybe_unused]] V a, [[maybe_unused]] V b, [[maybe_unused]] V c, \
                               [[maybe_unused]] V d)                                             \
                       __attribute__((always_inline)) -> V { return __VA_ARGS__; };              \
    return map_loop<T, decltype(f)>;                                                             \
  }

template <class T>
static MapKernel find_map_over(Map map) {
  if constexpr (is_one_of<T, float, double>) {
    switch (map) {
      AX_REAL_MAPS(AX_MAP_LOOP)
      default: break;
    }
  } else if constexpr (std::is_same_v<T, Complex<float>>) {
    switch (map) {
      AX_COMPLEX_MAPS(AX_MAP_LOOP)
      default: break;
    }
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    switch (map) {
      AX_INTEGER_MAPS(AX_MAP_LOOP)
      default: break;
    }
  }
  return nullptr;
}

static MapKernel find_map(Map map, Type domain) {
  return visit(domain, [map]<class T>(T) { return find_map_over<T>(map); });
}

// It computes so little that converting to float32 and back would take most of the time. U is an
// unsigned type of the elements' size, and kMagnitude their bits but for a float's sign.
template <class U, U kMagnitude = U(-1)>
static void zero_test(const void* const* operands, void* out, int64_t n) {
  constexpr int64_t kLine = 64;
  const auto* from = static_cast<const U*>(operands[0]);
  int64_t i = 0;
  for (; i + kLine <= n; i += kLine) {
    for (int64_t j = 0; j < kLine; j += kLine / sizeof(U)) prefetch_in_streams(from + i + j);
    AX_INDEPENDENT
    for (int64_t j = i; j < i + kLine; ++j)
      static_cast<bool*>(out)[j] = (from[j] & kMagnitude) == 0;
  }
  for (; i < n; ++i) static_cast<bool*>(out)[i] = (from[i] & kMagnitude) == 0;
}

static MapKernel find_zero_test(Type type) {
  switch (type) {
    case Type::f16:
    case Type::bf16: return zero_test<uint16_t, INT16_MAX>;
    case Type::f32: return zero_test<uint32_t, INT32_MAX>;
    case Type::b8: return zero_test<uint8_t>;
    default: return nullptr;
  }
}

}  // namespace ax::cpu
