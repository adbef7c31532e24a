// The reducer that spec::reducer() names, behind one type, so that the loops are written and
// compiled once for all of them. Specialising removes the switches and the unused words.
#pragma once

#include "families/map/kernels_apply.h"
#include "families/reduce/params.h"
#include "runtime/gpu/kernels/fold.h"

#define AX_SWITCH_ON_REDUCER(float_case, integer_case, complex_case) \
  typedef float V;                                                   \
  typedef uint64_t W;                                                \
  switch (spec::reducer()) {                                         \
    default:                                                         \
      AX_FLOAT_REDUCERS(float_case)                                  \
      AX_INTEGER_REDUCERS(integer_case)                              \
      AX_COMPLEX_REDUCERS(complex_case)                              \
  }
#define AX_FOR_REDUCER(each_case) AX_SWITCH_ON_REDUCER(each_case, each_case, each_case)

namespace ax {
namespace gpu {

struct State {
  uint32_t word[kMaxStateFields];
};

template <class S>
union StateAs {
  State state;
  S typed;
};

template <class S>
AX_FN S typed(State state) {
  const StateAs<S> both = {state};
  return both.typed;
}

template <class S>
AX_FN State erased(S typed_state) {
  StateAs<S> both = {};
  both.typed = typed_state;
  return both.state;
}

#define AX_WORDS_CASE(name, ...) \
  case Reducer::name: return int(sizeof(__VA_ARGS__) / 4);
AX_SWITCH int words_in(State){AX_FOR_REDUCER(AX_WORDS_CASE)}
#define AX_START_CASE(name, ...) \
  case Reducer::name: return erased(math::start(__VA_ARGS__{}));
AX_SWITCH State start_state(){AX_FOR_REDUCER(AX_START_CASE)}

#define AX_MERGE_CASE(name, ...) \
  case Reducer::name: return erased(math::merge(typed<__VA_ARGS__>(a), typed<__VA_ARGS__>(b)));
AX_SWITCH State merge(State a, State b){AX_FOR_REDUCER(AX_MERGE_CASE)}

#define AX_STEP_CASE(terms, name, ...) \
  case Reducer::name: return erased(math::step(typed<__VA_ARGS__>(state), terms));
#define AX_FLOAT_STEP(...) AX_STEP_CASE(floats, __VA_ARGS__)
#define AX_INTEGER_STEP(...) AX_STEP_CASE(integers, __VA_ARGS__)
#define AX_COMPLEX_STEP(...) AX_STEP_CASE(pairs, __VA_ARGS__)
AX_SWITCH State step(State state, math::Terms<Bits> x) {
  math::Terms<float> floats = {{}, x.count};
  math::Terms<uint64_t> integers = {{}, x.count};
  math::Terms<Complex<float>> pairs = {{}, x.count};
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    floats.at[i] = to_float(x.at[i], Type::f32);
    integers.at[i] = uint64_t(to_integer(x.at[i], Type::u64));
    pairs.at[i] = to_complex(x.at[i], Type::c64);
  }
  AX_SWITCH_ON_REDUCER(AX_FLOAT_STEP, AX_INTEGER_STEP, AX_COMPLEX_STEP)
}

AX_FN Bits result_bits(float x) { return bits_for(x, type_at(kResultSlot)); }
AX_FN Bits result_bits(uint64_t n) { return bits_of(int64_t(n)); }
AX_FN Bits result_bits(Complex<float> z) { return bits_of(z); }

template <class V>
AX_FN math::Results<Bits> result_bits(math::Results<V> results) {
  return {{result_bits(results.of[0]), result_bits(results.of[1]), result_bits(results.of[2])}};
}

// The results, ready to store.
#define AX_FINISH_CASE(name, ...) \
  case Reducer::name:             \
    return result_bits(math::finish(typed<__VA_ARGS__>(state), spec::reduction(), divisor));
AX_SWITCH math::Results<Bits> finish(State state, float divisor) { AX_FOR_REDUCER(AX_FINISH_CASE) }

}  // namespace gpu
}  // namespace ax
