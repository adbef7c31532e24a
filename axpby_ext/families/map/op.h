// Scaled sums.
#pragma once

#include "families/map/primitive.h"

namespace ax {

// Adding it changes nothing, not even the sign of a zero.
constexpr double kNothing = -0.0;

// A real number, or a real array with one element, which comes back with no axes.
Operand check_coefficient(const char* op, const char* argument, const Operand& coefficient,
                          mx::Stream stream);

// alpha * x + beta * y, of type `dtype`. The coefficients are real and have one element.
mx::array axpby(const mx::array& x, const mx::array& y, const Operand& alpha, const Operand& beta,
                mx::Dtype dtype, mx::Stream stream);

// x * mul + add, of type `dtype`. The coefficients are as above.
mx::array affine(const mx::array& x, const Operand& mul, const Operand& add, mx::Dtype dtype,
                 mx::Stream stream);

// For other ops: axpby of {x, y, alpha, beta}, which all broadcast, computed in `domain`.
mx::array scaled_sum(const Operands& operands, Type domain, mx::Dtype dtype, mx::Stream stream);

// x * factor, rounded once to `dtype`, for other ops' derivatives. One of the two must be real.
mx::array scale(const mx::array& x, const Operand& factor, mx::Dtype dtype, mx::Stream stream);

}  // namespace ax
