// The loops of the reducers in math/reducers.h.
#pragma once

#include "cpu/loops/map.h"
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
  AX_FN auto load_terms(uintptr_t address) {
    if constexpr (std::is_same_v<T, Complex<float>>) {
      return load_step(reinterpret_cast<const T*>(address));
    } else {
      return load<V>(reinterpret_cast<const T*>(address));
    }
  }

  AX_FN void step_rows(States states, Rows terms, Rows upcoming, int rows, int64_t n) {
    for (int64_t i = 0; i < n; i += kWidth) {
      math::Terms<decltype(load_terms(0))> x = {{}, rows};
      AX_UNROLL
      for (int r = 0; r < kStepTerms; ++r) {
        if (r >= rows) continue;
        __builtin_prefetch(reinterpret_cast<const void*>(upcoming.first + r * upcoming.pitch +
                                                         i * upcoming.item_size));
        x.at[r] = load_terms(terms.first + r * terms.pitch + i * sizeof(T));
      }
      put(states, i, math::step(get(states, i), x));
    }
  }
  // NOLINTEND(performance-no-int-to-ptr)

  static void start(States states, int64_t n) {
    for (int64_t i = 0; i < n; i += kWidth) put(states, i, math::start(S{}));
  }

  static void step(States states, Rows terms, Rows upcoming, int64_t rows, int64_t n) {
    for (; rows >= kStepTerms; rows -= kStepTerms) {
      step_rows(states, terms, upcoming, kStepTerms, n);
      terms.first += kStepTerms * terms.pitch;
      upcoming.first += kStepTerms * upcoming.pitch;
    }
    if (rows > 0) step_rows(states, terms, upcoming, static_cast<int>(rows), n);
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

#define AX_REDUCER_LOOPS(name, ...)                                  \
  case Reducer::name: {                                              \
    using Loops = ReducerLoops<T, Field, __VA_ARGS__>;               \
    return {Loops::start, Loops::step, Loops::merge, Loops::finish}; \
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

}  // namespace ax::cpu
