// Scaled sums, and the arithmetic that other ops are written in.
#pragma once

#include "core/operand.h"
#include "families/arithmetic/elementwise.h"
#include "mlx/stream.h"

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

// x * factor, rounded once to `dtype`.
mx::array scale(const mx::array& x, const Operand& factor, mx::Dtype dtype, mx::Stream stream);

// MLX's own arithmetic broadcasts by primitives whose vjp and vmap keep the first shape that
// shapeless compilation showed them, and its `where` multiplies the tangent that it does not take
// by 0.
//
// Operands broadcast, may be of any type, and are real but where it says. One at least is an array.
class Arithmetic {
 public:
  // Results are of this type, or bool.
  Arithmetic(mx::Dtype dtype, mx::Stream stream) : dtype_(dtype), stream_(stream) {}

  // These three take complex numbers too.
  [[nodiscard]] mx::array add(const Operand& a, const Operand& b) const;
  [[nodiscard]] mx::array subtract(const Operand& a, const Operand& b) const;
  [[nodiscard]] mx::array multiply(const mx::array& a, const Operand& b) const;

  // 0 where either factor is, whatever the other holds, and so are its derivatives where that is
  // not finite.
  [[nodiscard]] mx::array absorbing_product(const Operand& a, const Operand& b) const;

  [[nodiscard]] mx::array divide(const Operand& a, const Operand& b) const;

  // `a` where the condition is not 0. Nothing of the other reaches the result or its derivatives.
  [[nodiscard]] mx::array select(const mx::array& condition, const Operand& a,
                                 const Operand& b) const;

  // Exact for two arrays of integers.
  [[nodiscard]] mx::array equal(const mx::array& a, const Operand& b) const;
  [[nodiscard]] mx::array less(const Operand& a, const Operand& b) const;

 private:
  mx::Dtype dtype_;
  mx::Stream stream_;
};

}  // namespace ax
