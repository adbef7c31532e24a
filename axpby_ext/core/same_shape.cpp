#include "core/same_shape.h"

#include <algorithm>

#include "core/axes.h"
#include "core/checks.h"
#include "core/internals/tracing.h"

namespace ax {
namespace {

// Its output is its first input. The last `rank` axes are compared, since vmap adds others.
class SameShape final : public Primitive {
 public:
  SameShape(mx::Stream stream, size_t rank, const char* op, const char* what)
      : Primitive(stream), rank_(rank), op_(op), what_(what) {}

  [[nodiscard]] const char* name() const override { return "SameShape"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const auto of_sample = [this](const mx::array& a) {
      return mx::Shape(a.shape().end() - std::min(rank_, a.ndim()), a.shape().end());
    };
    if (of_sample(inputs[0]) != of_sample(inputs[1])) {
      fail(op_, what_, " has shape ", describe(of_sample(inputs[0])), " where ",
           describe(of_sample(inputs[1])), " is needed: this graph cannot follow the new shape.");
    }
    return {inputs[0].shape()};
  }

  // The output is mapped only if the first input is.
  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    Arrays moved = inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (axes[i] >= 0) moved[i] = batch_first(inputs[i], axes[i], 0, stream());
    }
    return {apply(moved), {std::min(axes[0], 0)}};
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    return inputs[0].dtype();
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& /*backend*/) override {
    outputs[0].copy_shared_buffer(inputs[0]);
  }

  Arrays gradients(const Arrays& /*primals*/, const Cotangents& cotangents,
                   const std::vector<int>& /*argnums*/, const Arrays& /*outputs*/) override {
    return {cotangents[0].value()};
  }

  Arrays output_tangents(const Arrays& /*primals*/, const Arrays& tangents,
                         const std::vector<int>& /*argnums*/) override {
    return tangents;
  }

  size_t rank_;
  const char* op_;
  const char* what_;
};

}  // namespace

mx::array keep_shape_of(const mx::array& a, const mx::array& like, const char* op, const char* what,
                        mx::Stream stream) {
  if (internals::has_fixed_shape(a, stream) && internals::has_fixed_shape(like, stream)) return a;
  return apply_new<SameShape>({a, without_gradient(like, stream)}, stream, like.ndim(), op, what);
}

}  // namespace ax
