// The elementwise functions that kernels can run. Every back end builds its kernels from these
// lists, whose rows are X(name, expression of the operands a, b, c and d). Only the
// files that expand the expressions include the functions.
#pragma once

#include "math/op_table.h"
#include "math/reduce_maps.h"
#include "math/types.h"

// clang-format off

#define AX_WITH_GRADIENT(X, name, ...) \
  X(name, math::name(a))               \
  X(name##_grad, math::name##_grad(a, b))

// For complex64, and for real floats too.
#define AX_COMPLEX_MAPS(X)                            \
  X(identity, a)                                      \
  X(axpby, math::axpby(a, b, c, d))                   \
  X(affine, math::affine(a, b, c))                    \
  X(conj, math::conj(a))                              \
  X(conj_product, math::conj_product(a, b))           \
  X(logical_not, math::is_zero(a))                    \
  X(negative, math::negative(a))                      \
  X(round, math::rint_parts(a))                       \
  X(round_to_fraction, math::round(a, b))             \
  X(round_to_multiple, math::round_to_multiple(a, b)) \
  AX_WITH_GRADIENT(X, abs, )                          \
  AX_COMPLEX_OPS(AX_WITH_GRADIENT, X)

// What derivatives are written in.
#define AX_ARITHMETIC_MAPS(X)                         \
  X(divide, a / b)                                    \
  X(equal, math::truth(a == b, a))                    \
  X(less, math::truth(a < b, a))                      \
  X(select, math::where(a == 0.0f, c, b))             \
  X(absorbing_product, math::absorbing_product(a, b)) \
  X(is_absorbed, math::is_absorbed(a, b))

// The rest of what a fused function may do.
#define AX_FUSED_MAPS(X)                           \
  X(add, a + b)                                    \
  X(subtract, a - b)                               \
  X(multiply, a * b)                               \
  X(not_equal, math::truth(a != b, a))             \
  X(less_equal, math::truth(a <= b, a))            \
  X(maximum, math::maximum(a, b))                  \
  X(minimum, math::minimum(a, b))                  \
  X(logaddexp, math::logaddexp(a, b))              \
  X(array_power, math::array_power(a, b))          \
  X(arctan2, math::arctan2(a, b))                  \
  X(remainder, math::remainder(a, b))              \
  X(round_to_float32, math::round_to_float32(a))   \
  X(round_to_bfloat16, math::round_to_bfloat16(a)) \
  X(round_to_float16, math::round_to_float16(a))

#define AX_REAL_MAPS(X)                                      \
  AX_COMPLEX_MAPS(X)                                         \
  X(ceil, math::ceil(a))                                     \
  X(floor, math::floor(a))                                   \
  X(sign, math::sign(a))                                     \
  X(elu, math::elu(a, b))                                    \
  X(elu_grad, math::elu_grad(a, b, c))                       \
  X(power, math::power(a, b))                                \
  X(power_grad, math::power_grad(a, b, c))                   \
  X(moderate_power, math::moderate_power(a, b))              \
  X(moderate_power_grad, math::moderate_power_grad(a, b, c)) \
  AX_WITH_GRADIENT(X, square, )                              \
  AX_REAL_OPS(AX_WITH_GRADIENT, X)                           \
  AX_ARITHMETIC_MAPS(X)                                      \
  AX_FUSED_MAPS(X)                                           \
  AX_REDUCE_MAPS(X)

// For float32 alone. b and c are the key, and d is the element's position: see math/program.h.
#define AX_STOCHASTIC_MAPS(X)                                                \
  X(stochastic_bfloat16, math::stochastic_bfloat16(a, math::noise(b, c, d))) \
  X(stochastic_float16, math::stochastic_float16(a, math::noise(b, c, d)))

#define AX_ALL_MAPS(X) AX_REAL_MAPS(X) AX_STOCHASTIC_MAPS(X)

// The maps above that have a meaning for integers. For round_to_multiple, b counts digits.
#define AX_INTEGER_MAPS(X)                             \
  X(identity, a)                                       \
  X(conj, a)                                           \
  X(ceil, a)                                           \
  X(floor, a)                                          \
  X(round, a)                                          \
  X(abs, math::integer::abs(a))                        \
  X(conj_product, math::integer::multiply(a, b))       \
  X(equal, a == b)                                     \
  X(logical_not, a == 0)                               \
  X(negative, math::integer::negative(a))              \
  X(round_to_multiple, math::integer::round(a, int(b))) \
  X(sign, math::integer::sign(a))                      \
  X(square, math::integer::multiply(a, a))

// clang-format on

namespace ax {

#define AX_ENUMERATOR(name, ...) name,
enum class Map : uint32_t { AX_ALL_MAPS(AX_ENUMERATOR) count };

AX_FN constexpr bool is_stochastic(Map map) {
  return map == Map::stochastic_bfloat16 || map == Map::stochastic_float16;
}

}  // namespace ax
