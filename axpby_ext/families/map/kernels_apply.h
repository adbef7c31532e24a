// Calls the function of math/maps.h that spec::function() names.
#pragma once

#include "families/map/params.h"
#include "math/functions.h"
#include "math/integer.h"
#include "math/linear.h"
#include "math/maps.h"
#include "math/reducers.h"
#include "runtime/gpu/kernels/memory.h"

#define AX_APPLY_CASE(name, ...) \
  case Map::name: AX_ONLY_IF(spec::function() == Map::name) return __VA_ARGS__;

namespace ax {
namespace gpu {

// These are templates so that AX_ONLY_IF can drop what a kernel does not call.
template <class V>
AX_SWITCH V apply_to_floats(V a, V b, V c, V d) {
  switch (spec::function()) {
    AX_REAL_MAPS(AX_APPLY_CASE)
    default: return a;
  }
}

template <class V>
AX_SWITCH V apply_to_pairs(V a, V b, V c, V d) {
  switch (spec::function()) {
    AX_COMPLEX_MAPS(AX_APPLY_CASE)
    default: return a;
  }
}

template <class T>
AX_SWITCH T apply_to_integers(T a, T b) {
  switch (spec::function()) {
    AX_INTEGER_MAPS(AX_APPLY_CASE)
    default: return a;
  }
}

// A number reaches a kernel as float32, whatever the domain.
AX_FN int64_t integer_operand(Bits x, int slot) {
  return is_integer(type_at(slot)) ? to_integer(x, type_at(slot)) : int64_t(math::from_bits(x.low));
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

// One element of the output, ready to store, from one of each operand. Narrow integers are computed
// in 64 bits and cut short by the store; the compiler drops the unused halves.
AX_SWITCH Bits map_element(Bits a, Bits b, Bits c, Bits d) {
  const Type domain = spec::domain();
  const Type result = type_at(kMaxOperands);
  if (is_integer(domain)) {
    const int64_t m = integer_operand(a, 0);
    const int64_t n = integer_operand(b, 1);
    if (domain != Type::u64) return bits_of(apply_to_integers(m, n));
    return bits_of(int64_t(apply_to_integers(uint64_t(m), uint64_t(n))));
  }
  if (domain == Type::c64) {
    const Complex<float> z = apply_to_pairs(to_complex(a, type_at(0)), to_complex(b, type_at(1)),
                                            to_complex(c, type_at(2)), to_complex(d, type_at(3)));
    return result == Type::c64 ? bits_of(z) : bits_for(z.re, result);
  }
  return bits_for(apply_to_floats(to_float(a, type_at(0)), to_float(b, type_at(1)),
                                  to_float(c, type_at(2)), to_float(d, type_at(3))),
                  result);
}

}  // namespace gpu
}  // namespace ax
