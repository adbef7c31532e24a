// The elementwise functions that kernels can run. Every back end builds its kernels from these
// lists, whose rows are X(name, expression of the operands a, b, c and d).
#pragma once

#include "math/linear.h"

#define AX_LINEAR_MAPS(X)           \
  X(axpby, math::axpby(a, b, c, d)) \
  X(affine, math::affine(a, b, c))

#define AX_REAL_MAPS(X) AX_LINEAR_MAPS(X)
#define AX_COMPLEX_MAPS(X) AX_LINEAR_MAPS(X)

namespace ax {

AX_CONST int kMaxOperands = 4;

#define AX_ENUMERATOR(name, ...) name,
enum class Map : uint32_t { AX_REAL_MAPS(AX_ENUMERATOR) count };

}  // namespace ax
