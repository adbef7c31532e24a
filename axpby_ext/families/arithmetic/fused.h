// The primitives that run a formula. Their inputs broadcast.
#pragma once

#include "families/arithmetic/passes.h"
#include "families/arithmetic/reduce.h"

namespace ax {

class Fused final : public Primitive {
 public:
  // The results are all of float types, or all bool.
  Fused(mx::Stream stream, Formula formula, std::vector<mx::Dtype> dtypes, Type domain);

  [[nodiscard]] const char* name() const override { return "Fused"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override;

  [[nodiscard]] bool is_elementwise() const override {
    return dtypes_.size() == 1 && !formula_.counted_axes();
  }

  [[nodiscard]] const Formula& formula() const { return formula_; }
  [[nodiscard]] Type domain() const { return domain_; }

  // Null if it takes several passes.
  [[nodiscard]] const Program* program() const {
    return passes_.size() == 1 ? &passes_[0].program : nullptr;
  }

  [[nodiscard]] bool equals(const Primitive& other) const override;

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& /*inputs*/, size_t output) const override {
    return dtypes_[output];
  }
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override;
  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override;
  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) override;

  Formula formula_;
  std::vector<mx::Dtype> dtypes_;
  Type domain_;
  std::vector<Pass> passes_;
};

// A reduction of a formula's result, with no temporary.
class FusedReduce final : public Primitive {
 public:
  // Whether a reduction's kernel can run it.
  static bool takes(const Fused& terms);

  // `terms` has one result, which is bool if `truths`. `how` has no map.
  FusedReduce(std::shared_ptr<Fused> terms, bool truths, ReduceSpec how);

  [[nodiscard]] const char* name() const override { return "FusedReduce"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override;

  [[nodiscard]] const Fused& terms() const { return *terms_; }
  [[nodiscard]] bool has_truths() const { return truths_; }
  [[nodiscard]] const ReduceSpec& how() const { return how_; }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& /*inputs*/, size_t /*output*/) const override {
    return how_.dtype;
  }
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override;
  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override;
  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) override;
  [[nodiscard]] bool equals(const Primitive& other) const override;

  Arrays in_two_steps(const Arrays& inputs);

  std::shared_ptr<Fused> terms_;
  bool truths_;
  ReduceSpec how_;
};

}  // namespace ax
