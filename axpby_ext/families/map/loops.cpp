#include "families/map/loops.h"

#include "runtime/cpu/elements.h"
// Its overloads must precede the functions.
#include "math/functions.h"
#include "math/integer.h"
#include "math/linear.h"
#include "math/reducers.h"

// An output may be an operand, but no step reads what another writes. Knowing so, GCC vectorises
// the loops over integers.
#if defined(__clang__)
#define AX_INDEPENDENT
#else
#define AX_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace ax::cpu {

// All four operands are loaded; the compiler drops the loads of those that F ignores.
template <class T, class F, bool kLight>
static void map_loop(const void* const* operands, void* out, int64_t n) {
  constexpr int kUnrolled = kLight ? kPack : kStep<T>;
  const auto* a = static_cast<const T*>(operands[0]);
  const auto* b = static_cast<const T*>(operands[1]);
  const auto* c = static_cast<const T*>(operands[2]);
  const auto* d = static_cast<const T*>(operands[3]);
  AX_INDEPENDENT
  for (int64_t first = 0; first < n; first += kUnrolled) {
    if constexpr (std::is_same_v<T, float>) prefetch_ahead(a + first);
    if constexpr (kLight) prefetch_ahead(b + first);
    AX_UNROLL
    for (int lane = 0; lane < kUnrolled; lane += kStep<T>) {
      const int64_t i = first + lane;
      store_step(static_cast<T*>(out) + i,
                 F{}(load_step(a + i), load_step(b + i), load_step(c + i), load_step(d + i)));
    }
  }
}

// For these, the loop would cost as much as the arithmetic.
template <class T>
constexpr bool is_light(Map map) {
  return std::is_same_v<T, float> &&
         (map == Map::axpby || map == Map::affine || map == Map::square ||
          (map >= Map::divide && map <= Map::minimum));
}

#define AX_MAP_LOOP(name, ...)                                                                   \
  case Map::name: {                                                                              \
    const auto f = []<class V>([[maybe_unused]] V a, [[maybe_unused]] V b, [[maybe_unused]] V c, \
                               [[maybe_unused]] V d)                                             \
                       __attribute__((always_inline)) -> V { return __VA_ARGS__; };              \
    return map_loop<T, decltype(f), is_light<T>(Map::name)>;                                     \
  }

template <class T>
static MapKernel find_map_over(Map map) {
  if constexpr (std::is_same_v<T, float>) {
    switch (map) {
      AX_ALL_MAPS(AX_MAP_LOOP)
      default: break;
    }
  } else if constexpr (std::is_same_v<T, double>) {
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

AX_DEFINE_LOOPS(FindMapKernel, map_loops) = find_map;

}  // namespace ax::cpu
