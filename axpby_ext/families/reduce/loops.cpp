#include "families/reduce/loops.h"

#include "runtime/cpu/elements.h"
// Its overloads must precede the functions.
#include "math/algebraic.h"
#include "math/reducers.h"

namespace ax::cpu {

// NOLINTNEXTLINE(modernize-use-using)
typedef uint64_t Wides __attribute__((vector_size(sizeof(Floats))));

// Each instruction set keeps its own.
namespace {

// T is the type of a term in memory, and V that of a field of the state S.
template <class T, class V, class S>
struct ReducerLoops {
  using Number = std::conditional_t<std::is_same_v<T, Complex<float>>, float, T>;
  static constexpr int kWidth = sizeof(V) / sizeof(Number);
  static constexpr int kFields = sizeof(S) / sizeof(V);

  struct Fields {
    V of[kFields];
  };

  AX_FN S get(States states, int64_t lane) {
    Fields fields;
    AX_UNROLL
    for (int f = 0; f < kFields; ++f) {
      fields.of[f] = load<V>(static_cast<Number*>(states.first) + f * states.pitch + lane);
    }
    return __builtin_bit_cast(S, fields);
  }

  AX_FN void put(States states, int64_t lane, S state) {
    const auto fields = __builtin_bit_cast(Fields, state);
    AX_UNROLL
    for (int f = 0; f < kFields; ++f) {
      math::store(static_cast<Number*>(states.first) + f * states.pitch + lane, fields.of[f]);
    }
  }

  // NOLINTBEGIN(performance-no-int-to-ptr): upcoming rows may lie outside any array.
  template <class From, Map kMap>
  AX_FN auto load_terms(uintptr_t address) {
    const auto* from = reinterpret_cast<const From*>(address);
    if constexpr (std::is_same_v<T, Complex<float>>) {
      return load_step(from);
    } else if constexpr (std::is_same_v<T, float>) {
      const Floats x = load_floats(from);
      return kMap == Map::abs ? math::abs(x) : kMap == Map::square ? math::square(x) : x;
    } else {
      return load<V>(from);
    }
  }

  template <class From, Map kMap>
  AX_FN void step_rows(States states, Rows terms, Rows upcoming, int rows, int64_t n) {
    for (int64_t i = 0; i < n; i += kWidth) {
      math::Terms<decltype(load_terms<From, kMap>(0))> x = {{}, rows};
      AX_UNROLL
      for (int r = 0; r < kStepTerms; ++r) {
        __builtin_prefetch(reinterpret_cast<const void*>(upcoming.first + r * upcoming.pitch +
                                                         i * upcoming.item_size));
        if (r < rows)
          x.at[r] = load_terms<From, kMap>(terms.first + r * terms.pitch + i * sizeof(From));
      }
      put(states, i, math::step(get(states, i), x));
    }
  }
  // NOLINTEND(performance-no-int-to-ptr)

  static void start(States states, int64_t n) {
    for (int64_t i = 0; i < n; i += kWidth) put(states, i, math::start(S{}));
  }

  template <class From = T, Map kMap = Map::identity>
  static void step(States states, Rows terms, Rows upcoming, int64_t rows, int64_t n) {
    for (; rows >= kStepTerms; rows -= kStepTerms) {
      step_rows<From, kMap>(states, terms, upcoming, kStepTerms, n);
      terms.first += kStepTerms * terms.pitch;
      upcoming.first += n * upcoming.item_size;
    }
    if (rows > 0) step_rows<From, kMap>(states, terms, upcoming, static_cast<int>(rows), n);
  }

  // These few pairs compute so little that a pass through the cache for the map would show.
  static ReducerKernels::Step fused_step(Map map, Type type) {
    constexpr bool sums = std::is_same_v<S, math::KahanSum<Floats>>;
    constexpr bool peaks = std::is_same_v<S, math::Extreme<Floats, true>>;
    const bool half = type == Type::bf16;
    if (!half && type != Type::f32) return nullptr;
    if constexpr (sums) {
      if (map == Map::square) return half ? step<BFloat16, Map::square> : step<float, Map::square>;
    }
    if constexpr (sums || peaks) {
      if (map == Map::abs) return half ? step<BFloat16, Map::abs> : step<float, Map::abs>;
    }
    if constexpr (sums || peaks ||
                  is_one_of<S, math::Moments<Floats>, math::MeanAndMoments<Floats>,
                            math::Product<Floats>>) {
      if (map == Map::identity && half) return step<BFloat16>;
    }
    return nullptr;
  }

  static void merge(States states, States others, int64_t n) {
    for (int64_t i = 0; i < n; i += kWidth) {
      put(states, i, math::merge(get(states, i), get(others, i)));
    }
  }

  static void finish(States states, Reduction reduction, double divisor, void* const* results,
                     int64_t n) {
    const V by =
        V{} + static_cast<std::conditional_t<std::is_integral_v<T>, bool, Number>>(divisor);
    for (int64_t i = 0; i < n; i += kWidth) {
      const auto values = math::finish(get(states, i), reduction, by);
      AX_UNROLL
      for (int r = 0; r < kMaxResults; ++r) {
        if (r < results_of(reduction)) store_step(static_cast<T*>(results[r]) + i, values.of[r]);
      }
    }
  }
};

}  // namespace

#define AX_REDUCER_LOOPS(name, ...)                                                                \
  case Reducer::name: {                                                                            \
    using Loops = ReducerLoops<T, Field, __VA_ARGS__>;                                             \
    return {Loops::start, Loops::template step<>, Loops::merge, Loops::finish, Loops::fused_step}; \
  }

template <class T, class Field>
static ReducerKernels find_reducer_over(Reducer reducer) {
  using V [[maybe_unused]] = Field;
  using W [[maybe_unused]] = Field;
  if constexpr (std::is_floating_point_v<T>) {
    switch (reducer) {
      AX_FLOAT_REDUCERS(AX_REDUCER_LOOPS)
      default: break;
    }
  } else if constexpr (std::is_integral_v<T>) {
    switch (reducer) {
      AX_INTEGER_REDUCERS(AX_REDUCER_LOOPS)
      default: break;
    }
  } else {
    switch (reducer) {
      AX_COMPLEX_REDUCERS(AX_REDUCER_LOOPS)
      default: break;
    }
  }
  return {};
}

static ReducerKernels find_reducer(Reducer reducer, Type accumulator) {
  switch (accumulator) {
    case Type::f32: return find_reducer_over<float, Floats>(reducer);
    case Type::f64: return find_reducer_over<double, double>(reducer);
    case Type::c64: return find_reducer_over<Complex<float>, Floats>(reducer);
    default: return find_reducer_over<uint64_t, Wides>(reducer);
  }
}

AX_DEFINE_LOOPS(FindReducerKernels, reduce_loops) = find_reducer;

}  // namespace ax::cpu
