#include "families/arithmetic/broadcast.h"

#include <algorithm>

#include "core/checks.h"
#include "core/internals/arrays.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/reduce_derivatives.h"
#include "mlx/ops.h"

namespace ax {
namespace {

// Its inputs are the array and the one that lends its shape.
class BroadcastLike final : public Primitive {
 public:
  BroadcastLike(mx::Stream stream, int skipped) : Primitive(stream), skipped_(skipped) {}

  [[nodiscard]] const char* name() const override { return "BroadcastLike"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const mx::Shape& own = inputs[0].shape();
    const mx::Shape other(inputs[1].shape().begin(), inputs[1].shape().end() - skipped_);
    return {check_broadcast(name(), "an array", own, "another", other)};
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    return inputs[0].dtype();
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& /*backend*/) override {
    mx::Strides strides;
    for (const Dim& dim : broadcast_dims(outputs[0].shape(), {&inputs[0]}))
      strides.push_back(dim.stride[0]);
    std::ranges::reverse(strides);
    internals::make_view(outputs[0], inputs[0], strides);
  }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& /*argnums*/) override {
    return apply({tangents[0], primals[1]});
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& /*argnums*/, const Arrays& /*outputs*/) override {
    return {sum_like(cotangents[0].value(), primals[0], stream())};
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    return skipped_ == static_cast<const BroadcastLike&>(other).skipped_;
  }

  [[nodiscard]] int core_rank(size_t input, int /*rank*/) const override {
    return input == 1 ? skipped_ : 0;
  }

  int skipped_;
};

// The sum of one operand, or of conj(a) * b, over the axes on which the last input has length 1 or
// that it lacks. They stay, with length 1. The first `batch` axes are vmap's, and are never summed.
class SumLike final : public Primitive {
 public:
  SumLike(mx::Stream stream, ReduceSpec how, int batch)
      : Primitive(stream), how_(std::move(how)), batch_(batch) {}

  [[nodiscard]] const char* name() const override { return "SumLike"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    mx::Shape shape = check_broadcast(name(), inputs);
    for (const int axis : summed_axes(shape, inputs.back(), batch_)) shape.end()[axis] = 1;
    return {shape};
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& /*inputs*/, size_t /*output*/) const override {
    return how_.dtype;
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    const mx::array& first = inputs[0];
    if (inputs.size() == 2 && first.shape() == outputs[0].shape() && first.dtype() == how_.dtype) {
      return outputs[0].copy_shared_buffer(first);
    }
    const mx::Shape shape = check_broadcast(name(), inputs);
    ReduceSpec how = how_;
    how.axes = summed_axes(shape, inputs.back(), batch_);
    how.evaluate(std::span(inputs).first(inputs.size() - 1), shape, outputs, backend);
  }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    ReduceSpec how = how_;
    if (argnums.size() > 1) how.dtype = mx::promote_types(how.dtype, mx::float32);
    Arrays terms;
    for (size_t k = 0; k < argnums.size(); ++k) {
      Arrays inputs = primals;
      inputs[argnums[k]] = tangents[k];
      terms.push_back(apply_new<SumLike>(inputs, stream(), how, batch_));
    }
    return {terms.size() == 1 ? terms[0]
                              : Arithmetic(how_.dtype, stream()).add(terms[0], terms[1])};
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) override {
    if (how_.map == Map::identity) {
      return {sum_like(broadcast_like(cotangents[0].value(), primals[0], stream()), primals[0],
                       stream())};
    }
    Arrays results;
    for (const int i : argnums)
      results.push_back(pull_back(how_, primals, i, cotangents, outputs, stream()));
    return results;
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    const auto& that = static_cast<const SumLike&>(other);
    return how_ == that.how_ && batch_ == that.batch_;
  }

  Arrays batched(Arrays inputs) override {
    return {apply_new<SumLike>(std::move(inputs), stream(), how_, batch_ + 1)};
  }

  ReduceSpec how_;  // with no axes
  int batch_;
};

}  // namespace

Axes summed_axes(const mx::Shape& shape, const mx::array& like, int batch) {
  Axes axes = last_axes(shape.size() - batch);
  std::erase_if(axes, [&](int axis) {
    return shape.end()[axis] == 1 || (-axis <= std::ssize(like.shape()) && like.shape(axis) != 1);
  });
  return axes;
}

mx::array broadcast_like(const mx::array& a, const mx::array& like, mx::Stream stream) {
  if (!has_fixed_shape(a, stream) || !has_fixed_shape(like, stream)) {
    return broadcast_like_outer(a, like, 0, stream);
  }
  return mx::broadcast_to(a, mx::broadcast_shapes(a.shape(), like.shape()), stream);
}

mx::array broadcast_like_outer(const mx::array& a, const mx::array& like, int skipped,
                               mx::Stream stream) {
  return apply_new<BroadcastLike>({a, without_gradient(like, stream)}, stream, skipped);
}

mx::array pull_back_product(const mx::array& x, const Operand& factor, const mx::array& cotangent,
                            mx::Stream s) {
  const mx::array* array = factor.array();
  const mx::Shape shape =
      array ? mx::broadcast_shapes(array->shape(), cotangent.shape()) : cotangent.shape();
  const bool fixed = has_fixed_shape(x, s) && has_fixed_shape(cotangent, s) &&
                     (!array || has_fixed_shape(*array, s));
  const bool complex = is_complex(cotangent) || factor.is_complex();
  if (fixed && shape == x.shape() && !complex) return scale(cotangent, factor, x.dtype(), s);

  Arrays operands = {cotangent};
  if (array != nullptr) {
    operands = {*array, cotangent};
  } else if (factor.number() != 1) {
    const mx::Dtype precision = cotangent.dtype() == mx::float64 ? mx::float64 : mx::float32;
    operands = {mx::array(factor.number(), precision), cotangent};
  }
  ReduceSpec how{Reduction::sum,
                 {},
                 true,
                 complex ? mx::complex64 : x.dtype(),
                 operands.size() == 2 ? Map::conj_product : Map::identity};
  const Axes added = last_axes(shape.size() - x.ndim(), x.ndim());
  const auto sum = [&] {
    if (!fixed) {
      operands.push_back(without_gradient(x, s));
      return drop_axes(apply_new<SumLike>(operands, s, how, 0), added, s);
    }
    // A shape that cannot change needs no array to be kept for it.
    how.axes = summed_axes(shape, x);
    how.keepdims = how.axes != added;
    return drop_axes(how(operands, s)[0], how.keepdims ? added : Axes{}, s);
  };
  const mx::array shaped = sum();
  return x.dtype() == mx::complex64 ? shaped : mx::astype(mx::real(shaped, s), x.dtype(), s);
}

}  // namespace ax
