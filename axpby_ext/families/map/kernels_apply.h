// Runs the program that the constants spell, on one element.
#pragma once

#include "families/map/params.h"
#include "math/functions.h"
#include "math/integer.h"
#include "math/linear.h"
#include "math/maps.h"
#include "math/reducers.h"
#include "runtime/gpu/kernels/memory.h"

#define AX_APPLY_CASE(name, ...) \
  case Map::name: AX_ONLY_IF(kKnown == Map::name) return __VA_ARGS__;

namespace ax {
namespace gpu {

// These are templates so that AX_ONLY_IF can drop what a kernel does not call.
template <Map kKnown, class V>
AX_SWITCH V apply_to_floats(Map function, V a, V b, V c, V d) {
  switch (function) {
    AX_ALL_MAPS(AX_APPLY_CASE)
    default: return a;
  }
}

template <Map kKnown, class V>
AX_SWITCH V apply_to_pairs(Map function, V a, V b, V c, V d) {
  switch (function) {
    AX_COMPLEX_MAPS(AX_APPLY_CASE)
    default: return a;
  }
}

template <Map kKnown, class T>
AX_SWITCH T apply_to_integers(Map function, T a, T b) {
  switch (function) {
    AX_INTEGER_MAPS(AX_APPLY_CASE)
    default: return a;
  }
}

// A float as an output of this type takes it.
AX_FN Bits bits_for(float x, Type type) {
  switch (type) {
    case Type::b8: return {math::equals_zero(x) ? 0u : 1u, 0u};
    case Type::u8: return {math::integer::saturate(x, 0xffu), 0u};
    case Type::u32: return {math::integer::saturate(x, 0xffffffffu), 0u};
    default: return bits_of(x);
  }
}

AX_CONST int kInputs = AX_IN_USE(spec::inputs(), kMaxInputs);
AX_CONST int kNumbers = AX_IN_USE(spec::numbers(), kMaxNumbers);
AX_CONST int kValues = AX_IN_USE(spec::inputs() + spec::numbers() + spec::steps(), kMaxValues);
AX_CONST int kOutputs = AX_IN_USE(spec::outputs(), kMaxOutputs);

// One element of each input, as it is in memory, or of each output, ready to store.
typedef Run<Bits, kInputs> Arguments;
typedef Run<Bits, kOutputs> Results;

typedef Run<float, kValues> Values;

template <Map kKnown>
AX_SWITCH void run_step(AX_THREAD Values& v, uint32_t step, int k, uint32_t position) {
  const float last =
      is_stochastic(function_of(step)) ? math::from_bits(position) : v.at[value_in(step, 3)];
  v.at[spec::inputs() + spec::numbers() + k] =
      apply_to_floats<kKnown>(function_of(step), v.at[value_in(step, 0)], v.at[value_in(step, 1)],
                              v.at[value_in(step, 2)], last);
}

#define AX_RUN_STEP(type, name, index)                          \
  if ((index) - kFirstStepConstant >= spec::steps()) return;    \
  AX_ONLY_IF((index) - kFirstStepConstant < spec::steps())      \
  run_step<AX_IF_KNOWN(function_of(spec::name()), Map::count)>( \
      v, spec::name(), (index) - kFirstStepConstant, position);

template <class V>
AX_FN void run_steps(AX_THREAD V& v, uint32_t position){AX_STEP_CONSTANTS(AX_RUN_STEP)}

AX_FN Results
    run_on_floats(const AX_THREAD Arguments& in, AX_PARAM float* numbers, uint32_t position) {
  Values v;
  AX_UNROLL
  for (int i = 0; i < kInputs; ++i) {
    if (i >= spec::inputs()) break;
    v.at[i] = to_float(in.at[i], type_at(i));
  }
  AX_UNROLL
  for (int i = 0; i < kNumbers; ++i) {
    if (i >= spec::numbers()) break;
    v.at[spec::inputs() + i] = numbers[i];
  }
  run_steps(v, position);
  Results out = {};
  AX_UNROLL
  for (int k = 0; k < kOutputs; ++k) {
    if (k >= spec::outputs()) break;
    out.at[k] = bits_for(v.at[value_in(spec::results(), k)], type_at(kFirstOutput + k));
  }
  return out;
}

// In the other domains a program has one step. A number is float32 there too.
struct Typed {
  Bits bits;
  Type type;
};

AX_FN Typed operand_of_only_step(const AX_THREAD Arguments& in, AX_PARAM float* numbers,
                                 int place) {
  const int value = value_in(spec::AX_FIRST_STEP(), place);
  if (value < spec::inputs()) return {in.at[value], type_at(value)};
  return {bits_of(numbers[value - spec::inputs()]), Type::f32};
}

AX_FN int64_t as_integer(Typed x) {
  return is_integer(x.type) ? to_integer(x.bits, x.type) : int64_t(math::from_bits(x.bits.low));
}

AX_FN Complex<float> as_pair(Typed x) { return to_complex(x.bits, x.type); }

// Narrow integers are computed in 64 bits and cut short by the store; the compiler drops the unused
// halves.
template <Map kKnown>
AX_FN Bits run_only_step(const AX_THREAD Arguments& in, AX_PARAM float* numbers) {
  const Map function = function_of(spec::AX_FIRST_STEP());
  const Typed a = operand_of_only_step(in, numbers, 0);
  const Typed b = operand_of_only_step(in, numbers, 1);
  if (is_integer(spec::domain())) {
    const int64_t m = as_integer(a);
    const int64_t n = as_integer(b);
    if (spec::domain() != Type::u64) return bits_of(apply_to_integers<kKnown>(function, m, n));
    return bits_of(int64_t(apply_to_integers<kKnown>(function, uint64_t(m), uint64_t(n))));
  }
  const Complex<float> z = apply_to_pairs<kKnown>(function, as_pair(a), as_pair(b),
                                                  as_pair(operand_of_only_step(in, numbers, 2)),
                                                  as_pair(operand_of_only_step(in, numbers, 3)));
  const Type result = type_at(kFirstOutput);
  return result == Type::c64 ? bits_of(z) : bits_for(z.re, result);
}

#define AX_IN_FLOATS (!is_integer(spec::domain()) && spec::domain() != Type::c64)

template <class In>
AX_SWITCH Results map_element(const AX_THREAD In& in, AX_PARAM float* numbers, uint32_t position) {
  if (AX_IN_FLOATS) return run_on_floats(in, numbers, position);
  Results out = {};
  AX_ONLY_IF(!AX_IN_FLOATS)
  out.at[0] =
      run_only_step<AX_IF_KNOWN(function_of(spec::AX_FIRST_STEP()), Map::count)>(in, numbers);
  return out;
}

}  // namespace gpu
}  // namespace ax
