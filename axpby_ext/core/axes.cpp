#include "core/axes.h"

#include <algorithm>
#include <numeric>

#include "core/checks.h"
#include "core/internals/arrays.h"

namespace ax {
namespace {

constexpr int kNew = -1;

// For each axis of the result, the axis of the input that it is, or kNew.
using Sources = std::vector<int>;

mx::array rearrange(const mx::array& a, Sources sources, mx::Stream stream,
                    std::string demand = kKeepsLengthOne);

// An axis that is no source must have length 1.
class Rearrange final : public Primitive {
 public:
  Rearrange(mx::Stream stream, Sources sources, std::string demand)
      : Primitive(stream), sources_(std::move(sources)), demand_(std::move(demand)) {}

  [[nodiscard]] const char* name() const override { return "Rearrange"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    mx::Shape left = inputs[0].shape();
    mx::Shape shape;
    for (const int axis : sources_)
      shape.push_back(axis == kNew ? 1 : std::exchange(left[axis], 1));
    if (std::ranges::any_of(left, [](int length) { return length != 1; })) {
      throw std::invalid_argument(demand_ + ", got shape " + describe(inputs[0].shape()) + ".");
    }
    return {shape};
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    return inputs[0].dtype();
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& /*backend*/) override {
    mx::Strides strides;
    for (const int axis : sources_) strides.push_back(axis == kNew ? 1 : inputs[0].strides()[axis]);
    internals::make_view(outputs[0], inputs[0], strides);
  }

  Arrays output_tangents(const Arrays& /*primals*/, const Arrays& tangents,
                         const std::vector<int>& /*argnums*/) override {
    return apply(tangents);
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& /*argnums*/, const Arrays& /*outputs*/) override {
    Sources inverse(primals[0].ndim(), kNew);
    for (int axis = 0; axis < std::ssize(sources_); ++axis) {
      if (sources_[axis] != kNew) inverse[sources_[axis]] = axis;
    }
    return {rearrange(cotangents[0].value(), inverse, stream())};
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    return sources_ == static_cast<const Rearrange&>(other).sources_;
  }

  Arrays batched(Arrays inputs) override {
    Sources sources = {0};
    for (const int axis : sources_) sources.push_back(axis == kNew ? kNew : axis + 1);
    return {rearrange(inputs[0], sources, stream(), demand_)};
  }

  Sources sources_;
  std::string demand_;
};

mx::array rearrange(const mx::array& a, Sources sources, mx::Stream stream, std::string demand) {
  const bool same = sources.size() == a.ndim() && std::ranges::is_sorted(sources) &&
                    (sources.empty() || sources[0] != kNew);
  return same ? a : apply_new<Rearrange>({a}, stream, std::move(sources), std::move(demand));
}

}  // namespace

Axes last_axes(size_t count, size_t before) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), -static_cast<int>(count + before));
  return axes;
}

mx::array insert_axes(const mx::array& a, const Axes& axes, mx::Stream stream) {
  Sources sources;
  int next = 0;
  for (const int axis : last_axes(a.ndim() + axes.size())) {
    sources.push_back(std::ranges::binary_search(axes, axis) ? kNew : next++);
  }
  return rearrange(a, sources, stream);
}

mx::array drop_axes(const mx::array& a, const Axes& axes, mx::Stream stream, std::string demand) {
  const int rank = static_cast<int>(a.ndim());
  Sources sources;
  for (int axis = 0; axis < rank; ++axis) {
    if (!std::ranges::binary_search(axes, axis - rank)) sources.push_back(axis);
  }
  return rearrange(a, sources, stream, std::move(demand));
}

bool is_rearranged(const mx::array& a) {
  return a.has_primitive() && dynamic_cast<const Rearrange*>(&a.primitive()) != nullptr;
}

mx::array batch_first(const mx::array& a, int axis, int padding, mx::Stream stream) {
  Sources sources(1 + padding, kNew);
  if (axis >= 0) sources[0] = axis;
  for (int other = 0; other < static_cast<int>(a.ndim()); ++other) {
    if (other != axis) sources.push_back(other);
  }
  return rearrange(a, sources, stream);
}

}  // namespace ax
