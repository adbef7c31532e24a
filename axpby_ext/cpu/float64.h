// The operations of math/scalar.h for double, which only the CPU has. Like cpu/simd.h, it goes
// before the other headers of math/.
#pragma once

#include "math/scalar.h"

namespace ax::math {

AX_FN double fmadd(double a, double b, double c) { return __builtin_fma(a, b, c); }

}  // namespace ax::math
