// The base of the elementwise primitives. It broadcasts, evaluates and vectorises; a subclass adds
// only the calculus.
#pragma once

#include <optional>

#include "core/operand.h"
#include "core/primitive.h"
#include "math/maps.h"

namespace ax {

// The gradient of `x` from that of `x` broadcast to a larger shape, or made complex.
mx::array sum_like(const mx::array& gradient, const mx::array& x, mx::Stream stream);

class Elementwise : public Primitive {
 public:
  Elementwise(mx::Stream stream, Map map, Type domain, mx::Dtype dtype)
      : Primitive(stream), map_(map), domain_(domain), dtype_(dtype) {}

  // The result for these operands. To be called once, on a primitive held by a shared_ptr.
  mx::array apply(const Operands& operands);

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) final;
  Arrays jvp(const Arrays& primals, const Arrays& tangents, const std::vector<int>& argnums) final;
  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) final;
  std::vector<mx::Shape> output_shapes(const Arrays& inputs) final;
  [[nodiscard]] bool is_equivalent(const mx::Primitive& other) const override;

 protected:
  // By slot; empty where the tangent is zero.
  using Tangents = std::array<std::optional<mx::array>, kMaxOperands>;

  // The gradient of the operand in `slot`, an array of a float type, in its shape and type.
  virtual mx::array pull_back(const Operands& operands, int slot, const mx::array& cotangent) = 0;

  // The tangent of the result, in its type and in a shape that broadcasts to its own.
  virtual mx::array push_forward(const Operands& operands, const Tangents& tangents) = 0;

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) final;

  [[nodiscard]] Map map() const { return map_; }
  [[nodiscard]] mx::Dtype dtype() const { return dtype_; }

 private:
  [[nodiscard]] Operands operands_of(const Arrays& inputs) const;
  mx::array result_of(Arrays inputs);

  Map map_;
  Type domain_;
  mx::Dtype dtype_;
  int arity_ = 0;
  std::array<double, kMaxOperands> numbers_{};
  std::array<int, kMaxOperands> slots_{};  // of the inputs, which are the operands that are arrays
};

}  // namespace ax
