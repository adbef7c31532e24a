// Calls the functions of math/maps.h by their number.
#pragma once

#include "families/map/params.h"
#include "math/functions.h"
#include "math/integer.h"
#include "math/linear.h"
#include "math/maps.h"
#include "math/reducers.h"
#include "runtime/gpu/kernels/memory.h"

#define AX_APPLY_CASE(name, ...) \
  case Map::name: return __VA_ARGS__;

namespace ax {
namespace gpu {

AX_SWITCH float apply(Map map, float a, float b, float c, float d) {
  switch (map) {
    AX_REAL_MAPS(AX_APPLY_CASE)
    default: return a;
  }
}

AX_SWITCH Complex<float> apply(Map map, Complex<float> a, Complex<float> b, Complex<float> c,
                               Complex<float> d) {
  switch (map) {
    AX_COMPLEX_MAPS(AX_APPLY_CASE)
    default: return a;
  }
}

template <class T>
AX_FN T apply_to_integers(Map map, T a, T b) {
  switch (map) {
    AX_INTEGER_MAPS(AX_APPLY_CASE)
    default: return a;
  }
}

AX_SWITCH int64_t apply(Map map, int64_t a, int64_t b, int64_t /*c*/, int64_t /*d*/) {
  return apply_to_integers(map, a, b);
}

AX_SWITCH uint64_t apply(Map map, uint64_t a, uint64_t b, uint64_t /*c*/, uint64_t /*d*/) {
  return apply_to_integers(map, a, b);
}

// A number reaches a kernel as float32, whatever the domain.
AX_FN int64_t integer_operand(Bits x, int slot) {
  return is_integer(type_at(slot)) ? to_integer(x, type_at(slot)) : int64_t(math::from_bits(x.low));
}

// A float as an output of this type takes it.
AX_FN Bits bits_for(float x, Type type) {
  switch (type) {
    case Type::b8: return {x != 0.0f ? 1u : 0u, 0u};
    case Type::u8: return {math::integer::saturate(x, 0xffu), 0u};
    case Type::u32: return {math::integer::saturate(x, 0xffffffffu), 0u};
    default: return bits_of(x);
  }
}

// One element of the output, ready to store, from one of each operand. Narrow integers are computed
// in 64 bits and cut short by the store; the compiler drops the unused halves.
AX_SWITCH Bits map_element(Bits a, Bits b, Bits c, Bits d) {
  const Map map = spec::function();
  const Type domain = spec::domain();
  const Type result = type_at(kMaxOperands);
  if (is_integer(domain)) {
    const int64_t m = integer_operand(a, 0);
    const int64_t n = integer_operand(b, 1);
    if (domain != Type::u64) return bits_of(apply(map, m, n, n, n));
    return bits_of(int64_t(apply(map, uint64_t(m), uint64_t(n), uint64_t(n), uint64_t(n))));
  }
  if (domain == Type::c64) {
    const Complex<float> z = apply(map, to_complex(a, type_at(0)), to_complex(b, type_at(1)),
                                   to_complex(c, type_at(2)), to_complex(d, type_at(3)));
    return result == Type::c64 ? bits_of(z) : bits_for(z.re, result);
  }
  return bits_for(apply(map, to_float(a, type_at(0)), to_float(b, type_at(1)),
                        to_float(c, type_at(2)), to_float(d, type_at(3))),
                  result);
}

}  // namespace gpu
}  // namespace ax
