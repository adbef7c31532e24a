// The primitive of one elementwise function. Its calculus is that of a formula of one step.
#pragma once

#include "core/operand.h"
#include "core/primitive.h"
#include "families/arithmetic/formula.h"
#include "families/map/program.h"

namespace ax {

const char* name_of(Map map);

// The function of operands that broadcast, of which at least one is an array. It is computed in
// `domain` and rounded to `dtype`.
mx::array apply_map(Map map, const Operands& operands, Type domain, mx::Dtype dtype,
                    mx::Stream stream);

class Elementwise : public Primitive {
 public:
  Elementwise(mx::Stream stream, Map map, Type domain, mx::Dtype dtype)
      : Primitive(stream), map_(map), domain_(domain), dtype_(dtype) {}

  // To be called once. Numbers become part of the primitive, and arrays its inputs.
  mx::array of(const Operands& operands);

  [[nodiscard]] const char* name() const final { return name_of(map_); }
  std::vector<mx::Shape> output_shapes(const Arrays& inputs) final;
  [[nodiscard]] bool is_elementwise() const final { return true; }

  [[nodiscard]] Map map() const { return map_; }
  [[nodiscard]] Type domain() const { return domain_; }
  [[nodiscard]] Program program() const;

  // Adds its numbers to a formula that has these values for its inputs, and gives its operands.
  std::vector<Formula::Value> operands_in(Formula& formula,
                                          const std::vector<Formula::Value>& inputs) const;

 protected:
  [[nodiscard]] bool equals(const Primitive& other) const override;
  [[nodiscard]] mx::Dtype dtype() const { return dtype_; }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& /*inputs*/, size_t /*output*/) const final {
    return dtype_;
  }
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) final;
  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override;
  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) override;

  [[nodiscard]] Formula formula() const;

  Map map_;
  Type domain_;
  mx::Dtype dtype_;
  int arity_ = 0;
  int inputs_ = 0;
  std::array<bool, kMaxOperands> is_array_{};
  std::array<double, kMaxOperands> numbers_{};
};

}  // namespace ax
