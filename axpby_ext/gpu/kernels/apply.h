// Calls the functions of math/maps.h by their number.
#pragma once

#include "gpu/kernels/memory.h"
#include "math/maps.h"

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

// One element of the output, ready to store, from one of each operand.
AX_SWITCH Bits map_element(Bits a, Bits b, Bits c, Bits d) {
  const Map map = Map(spec::function);
  if (Type(spec::domain) == Type::c64) {
    return bits_of(apply(map, to_complex(a, type_at(0)), to_complex(b, type_at(1)),
                         to_complex(c, type_at(2)), to_complex(d, type_at(3))));
  }
  return bits_of(apply(map, to_float(a, type_at(0)), to_float(b, type_at(1)),
                       to_float(c, type_at(2)), to_float(d, type_at(3))));
}

}  // namespace gpu
}  // namespace ax
