#include "families/layer/primitive.h"

#include <algorithm>

#include "core/checks.h"
#include "core/decomposition.h"
#include "core/internals/tracing.h"
#include "families/arithmetic/broadcast.h"
#include "families/layer/decomposition.h"
#include "families/layer/job.h"
#include "mlx/ops.h"

namespace ax {
namespace {

class ShapeChecks {
 public:
  ShapeChecks(const LayerSpec& spec, const LayerArrays& inputs)
      : spec_(spec), inputs_(inputs), shape_(own_shape(Part::input)) {}

  void check_norm() const {
    if (shape_.empty()) fail(spec_.op, "x must have at least one axis, got shape ().");
    check_length(Part::weight, "weight", shape_.back(), "the length of the last axis of x");
    check_length(Part::bias, "bias", shape_.back(), "the length of the last axis of x");
    if (inputs_[Part::cotangent] && own_shape(Part::cotangent) != shape_) {
      fail(spec_.op, "A cotangent has shape ", describe(own_shape(Part::cotangent)), ", but x has ",
           describe(shape_), ".");
    }
  }

  void check_rope() const {
    if (shape_.size() < 2) {
      fail(spec_.op, "a must have an axis of positions and one of features, got shape ",
           describe(shape_), ".");
    }
    if (spec_.rope.dims > shape_.back()) {
      fail(spec_.op, "dims must be at most the length of the last axis of a, of shape ",
           describe(shape_), ", got ", spec_.rope.dims, ".");
    }
    check_length(Part::freqs, "freqs", spec_.rope.dims / 2, "half of dims");
    if (!inputs_[Part::offsets]) return;
    const mx::Shape offsets = own_shape(Part::offsets);
    const bool for_each = shape_.size() > 2 && offsets == mx::Shape{shape_[0]};
    if (!offsets.empty() && offsets != mx::Shape{1} && !for_each) {
      fail(spec_.op, "offset must have one element, or one for each sequence along the first axis ",
           "of a, of shape ", describe(shape_), ", got shape ", describe(offsets), ".");
    }
  }

 private:
  [[nodiscard]] mx::Shape own_shape(Part part) const {
    const mx::Shape& shape = inputs_[part].value().shape();
    return {shape.begin() + spec_.batch, shape.end()};
  }

  void check_length(Part part, const char* name, int length, const char* which) const {
    if (!inputs_[part] || own_shape(part) == mx::Shape{length}) return;
    fail(spec_.op, name, " must have shape (", length, ",), ", which, ", got ",
         describe(own_shape(part)), ".");
  }

  const LayerSpec& spec_;
  const LayerArrays& inputs_;
  mx::Shape shape_;
};

}  // namespace

mx::Shape result_shape(const LayerSpec& spec, const LayerArrays& inputs) {
  const ShapeChecks checks(spec, inputs);
  if (spec.rope.pairing != Pairing::none) checks.check_rope();
  if (spec.norm.kind != Norm::none) checks.check_norm();
  mx::Shape shape = inputs[Part::input].value().shape();
  for (size_t axis = 0; axis < spec.batch; ++axis) {
    for (const std::optional<mx::array>& input : inputs) {
      const int length = input ? input->shape()[axis] : 1;
      if (shape[axis] == 1) shape[axis] = length;
      if (length != 1 && length != shape[axis])
        fail(spec.op, "The mapped axes have lengths ", shape[axis], " and ", length, ".");
    }
  }
  check_rank(spec.op, "the result", shape);
  return shape;
}

namespace {

using Parts = std::vector<Part>;

class LayerPrimitive : public Primitive {
 public:
  LayerPrimitive(mx::Stream stream, LayerSpec spec, Parts inputs, Parts outputs)
      : Primitive(stream), spec_(spec), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) final {
    std::vector shapes = {result_shape(spec_, unpack(inputs, inputs_))};
    if (outputs_.size() == 1) return shapes;
    mx::Shape of_weight(shapes[0].begin(), shapes[0].begin() + spec_.batch);
    of_weight.push_back(shapes[0].back());
    shapes.resize(outputs_.size(), of_weight);
    return shapes;
  }

 protected:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const final {
    return inputs[0].dtype();
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) final {
    evaluate_layer(spec_, inputs, inputs_, outputs, outputs_, backend);
  }

  [[nodiscard]] int core_rank(size_t /*input*/, int rank) const final { return rank; }

  [[nodiscard]] bool equals(const Primitive& other) const final {
    const auto& that = static_cast<const LayerPrimitive&>(other);
    return spec_.norm == that.spec_.norm && spec_.rope == that.spec_.rope &&
           spec_.batch == that.spec_.batch && inputs_ == that.inputs_ && outputs_ == that.outputs_;
  }

  template <class Same>
  Arrays with_batch(Arrays inputs) {
    LayerSpec spec = spec_;
    ++spec.batch;
    return std::make_shared<Same>(stream(), spec, inputs_, outputs_)->apply(std::move(inputs));
  }

  void refuse_freqs(const std::vector<int>& argnums) const {
    if (std::ranges::any_of(argnums, [&](int i) { return inputs_[i] == Part::freqs; }))
      fail(spec_.op, "freqs has no derivative. Pass mx.stop_gradient(freqs).");
  }

  LayerSpec spec_;
  Parts inputs_;
  Parts outputs_;
};

class LayerGradient final : public LayerPrimitive {
 public:
  using LayerPrimitive::LayerPrimitive;

  [[nodiscard]] const char* name() const override { return "LayerGradient"; }

 private:
  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    refuse_freqs(argnums);
    return jvp_through(decomposition(), primals, tangents, argnums);
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    refuse_freqs(argnums);
    return vjp_through(decomposition(), primals, cotangents, argnums);
  }

  Arrays batched(Arrays inputs) override { return with_batch<LayerGradient>(std::move(inputs)); }

  Decomposition decomposition() {
    return [this](const Arrays& inputs) {
      return pack(decomposed_gradients(spec_, unpack(inputs, inputs_), stream()), outputs_);
    };
  }
};

class Layer final : public LayerPrimitive {
 public:
  using LayerPrimitive::LayerPrimitive;

  [[nodiscard]] const char* name() const override {
    return spec_.rope.pairing == Pairing::none ? "Norm" : "Rope";
  }

  [[nodiscard]] LazyLayer on(const Arrays& inputs) const {
    return {spec_, unpack(inputs, inputs_)};
  }

 private:
  static Part gradient_of(Part part) {
    return part == Part::weight ? Part::weight_gradient
           : part == Part::bias ? Part::bias_gradient
                                : Part::result;
  }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    refuse_freqs(argnums);
    if (spec_.norm.kind == Norm::none) {
      Arrays moved = primals;
      moved[0] = mx::astype(tangents[0], primals[0].dtype(), stream());
      return apply(std::move(moved));
    }
    const Decomposition decomposition = [this](const Arrays& inputs) -> Arrays {
      return {decomposed_layer(spec_, unpack(inputs, inputs_), stream())};
    };
    return jvp_through(decomposition, primals, tangents, argnums);
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    refuse_freqs(argnums);
    LayerSpec back = spec_;
    back.rope = spec_.rope.reversed();
    LayerArrays arrays = unpack(primals, inputs_);
    arrays[Part::bias].reset();
    LayerArrays found;
    if (spec_.norm.kind == Norm::none) {
      arrays[Part::input] = cotangents[0];
      found[Part::result] = back(arrays, stream());
    } else {
      arrays[Part::cotangent] = cotangents[0];
      const Parts given = roles_in(arrays);
      Parts wanted = {Part::result};
      for (const int i : argnums) {
        if (i != 0) wanted.push_back(gradient_of(inputs_[i]));
      }
      const auto gradient = std::make_shared<LayerGradient>(stream(), back, given, wanted);
      found = unpack(gradient->apply(pack(arrays, given)), wanted);
    }
    Arrays results;
    for (const int i : argnums) {
      const mx::array& gradient = found[gradient_of(inputs_[i])].value();
      results.push_back(spec_.batch == 0 ? gradient : sum_like(gradient, primals[i], stream()));
    }
    return results;
  }

  Arrays batched(Arrays inputs) override { return with_batch<Layer>(std::move(inputs)); }
};

}  // namespace

mx::array LayerSpec::operator()(const LayerArrays& inputs, mx::Stream stream) const {
  const Parts parts = roles_in(inputs);
  return apply_new<Layer>(pack(inputs, parts), stream, *this, parts, Parts{Part::result});
}

std::optional<LazyLayer> lazy_layer(const mx::array& a, mx::Stream stream) {
  const auto* layer = internals::is_lazy(a) ? dynamic_cast<const Layer*>(&a.primitive()) : nullptr;
  if (layer == nullptr || a.primitive().stream() != stream) return {};
  return layer->on(a.inputs());
}

}  // namespace ax
