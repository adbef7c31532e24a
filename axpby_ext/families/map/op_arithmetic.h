// The arithmetic that derivatives and composed ops are written in. MLX's own broadcasts by
// primitives whose vjp and vmap keep the first shape that shapeless compilation showed them, and
// its `where` multiplies the tangent that it does not take by 0.
#pragma once

#include "core/operand.h"
#include "mlx/stream.h"

namespace ax {

// Operands broadcast, may be of any type, and are real but where it says. One at least is an array.
class Arithmetic {
 public:
  // Results are of this type, or bool.
  Arithmetic(mx::Dtype dtype, mx::Stream stream) : dtype_(dtype), stream_(stream) {}

  // Complex too.
  [[nodiscard]] mx::array add(const Operand& a, const Operand& b) const;
  [[nodiscard]] mx::array subtract(const Operand& a, const Operand& b) const;

  // One of the two may be complex.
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
