#include "families/layer/primitive_shapes.h"

#include <algorithm>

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

}  // namespace ax
