// The base of the elementwise primitives. It broadcasts, evaluates and vectorises; a subclass adds
// only the calculus.
#pragma once

#include <optional>

#include "core/operand.h"
#include "core/primitive.h"
#include "families/map/plan_program.h"

namespace ax {

class Elementwise : public Primitive {
 public:
  Elementwise(mx::Stream stream, Map map, Type domain, mx::Dtype dtype)
      : Primitive(stream), map_(map), domain_(domain), dtype_(dtype) {}

  // The result for these operands, of which at least one is an array. To be called once.
  mx::array of(const Operands& operands);

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) final;

  [[nodiscard]] bool is_elementwise() const final { return true; }

  [[nodiscard]] Map map() const { return map_; }
  [[nodiscard]] Type domain() const { return domain_; }
  [[nodiscard]] Operands operands_of(const Arrays& inputs) const;

  // Its one step.
  [[nodiscard]] Program program() const;

 protected:
  // By slot; empty where the tangent is zero.
  using Tangents = std::array<std::optional<mx::array>, kMaxOperands>;

  // The gradient of the operand in `slot`, an array of a float type, in its shape and type.
  virtual mx::array pull_back(const Operands& operands, int slot, const mx::array& cotangent) = 0;

  // The tangent of the result, in its type and in a shape that broadcasts to its own.
  virtual mx::array push_forward(const Operands& operands, const Tangents& tangents) = 0;

  [[nodiscard]] bool equals(const Primitive& other) const override;

  [[nodiscard]] mx::Dtype dtype() const { return dtype_; }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& /*inputs*/, size_t /*output*/) const final {
    return dtype_;
  }
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) final;
  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) final;
  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) final;

  Map map_;
  Type domain_;
  mx::Dtype dtype_;
  int arity_ = 0;
  int inputs_ = 0;
  std::array<double, kMaxOperands> numbers_{};
  std::array<int, kMaxOperands> slots_{};  // of the inputs, which are the operands that are arrays
};

}  // namespace ax
