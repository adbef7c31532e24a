#include "graph/label.h"

#include "core/internals/tracing.h"

namespace ax {
namespace {

class Label final : public Primitive {
 public:
  Label(mx::Stream stream, int64_t label) : Primitive(stream), label_(label) {}

  [[nodiscard]] const char* name() const override { return "Label"; }
  [[nodiscard]] int64_t label() const { return label_; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    return {inputs[0].shape()};
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    return inputs[0].dtype();
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& /*backend*/) override {
    outputs[0].copy_shared_buffer(inputs[0]);
  }

  Arrays output_tangents(const Arrays& /*primals*/, const Arrays& tangents,
                         const std::vector<int>& /*argnums*/) override {
    return tangents;
  }

  Arrays gradients(const Arrays& /*primals*/, const Cotangents& cotangents,
                   const std::vector<int>& /*argnums*/, const Arrays& /*outputs*/) override {
    return {cotangents[0].value()};
  }

  int64_t label_;
};

}  // namespace

mx::array with_label(const mx::array& a, int64_t label, mx::Stream stream) {
  return apply_new<Label>({a}, stream, label);
}

std::optional<int64_t> label_of(const mx::array& a) {
  using internals::is_made_by;
  if (!internals::is_lazy(a)) return {};
  if (const auto* found = dynamic_cast<const Label*>(&a.primitive())) return found->label();
  const bool is_same =
      is_made_by(a, "Copy") || is_made_by(a, "StopGradient") || is_made_by(a, "Depends");
  return is_same ? label_of(a.inputs()[a.sibling_position()]) : std::nullopt;
}

}  // namespace ax
