// A reduction of a formula's result, with no temporary.
#pragma once

#include "families/fuse/primitive.h"

namespace ax {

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
