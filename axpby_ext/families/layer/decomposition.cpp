#include "families/layer/decomposition.h"

#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/broadcast.h"
#include "families/arithmetic/reduce.h"
#include "families/arithmetic/unary.h"
#include "mlx/ops.h"

namespace ax {
namespace {

// In float32, or float64 for float64 input.
class Steps {
 public:
  Steps(const LayerSpec& spec, const LayerArrays& inputs, mx::Stream stream)
      : spec_(spec),
        inputs_(inputs),
        stream_(stream),
        dtype_(inputs[Part::input].value().dtype()),
        wide_(dtype_ == mx::float64 ? mx::float64 : mx::float32),
        math_(wide_, stream),
        row_axes_(inputs[Part::input].value().ndim() - spec.batch - 1),
        deviations_(centred(centred(widened(Part::input)))),
        rstd_(unary(Map::rsqrt, math_.add(mean(deviations_, Map::square), spec.norm.eps), stream)),
        normalized_(math_.multiply(deviations_, rstd_)) {}

  [[nodiscard]] mx::array forward() const {
    const mx::array y = weighted(normalized_);
    return narrowed(rotated(inputs_[Part::bias] ? math_.add(y, along_rows(Part::bias)) : y));
  }

  [[nodiscard]] LayerArrays backward() const {
    const mx::array cotangent = rotated(widened(Part::cotangent));
    const mx::array dnorm = weighted(cotangent);
    const mx::array projection = mean(math_.multiply(dnorm, normalized_));
    const mx::array rest = math_.subtract(centred(dnorm), math_.multiply(normalized_, projection));
    const mx::array each = broadcast_like(cotangent, rest, stream_);
    const ReduceSpec down_columns = {Reduction::sum, last_axes(row_axes_, 1), false, dtype_};
    LayerArrays gradients;
    gradients[Part::result] = narrowed(math_.multiply(rest, rstd_));
    gradients[Part::weight_gradient] =
        down_columns({math_.multiply(each, normalized_)}, stream_)[0];
    gradients[Part::bias_gradient] = down_columns({each}, stream_)[0];
    return gradients;
  }

 private:
  [[nodiscard]] mx::array widened(Part part) const {
    return mx::astype(inputs_[part].value(), wide_, stream_);
  }

  [[nodiscard]] mx::array narrowed(const mx::array& a) const {
    return mx::astype(a, dtype_, stream_);
  }

  [[nodiscard]] mx::array along_rows(Part part) const {
    return insert_axes(widened(part), last_axes(row_axes_, 1), stream_);
  }

  [[nodiscard]] mx::array mean(const mx::array& a, Map map = Map::identity) const {
    return ReduceSpec{Reduction::mean, {-1}, true, wide_, map}({a}, stream_)[0];
  }

  [[nodiscard]] mx::array centred(const mx::array& a) const {
    return spec_.norm.kind == Norm::layer ? math_.subtract(a, mean(a)) : a;
  }

  [[nodiscard]] mx::array weighted(const mx::array& a) const {
    if (!inputs_[Part::weight]) return a;
    return math_.multiply(a, math_.add(along_rows(Part::weight), spec_.norm.weight_offset));
  }

  [[nodiscard]] mx::array rotated(const mx::array& a) const {
    if (spec_.rope.pairing == Pairing::none) return a;
    LayerArrays arrays;
    arrays[Part::input] = a;
    arrays[Part::offsets] = inputs_[Part::offsets];
    arrays[Part::freqs] = inputs_[Part::freqs];
    return LayerSpec{spec_.op, {}, spec_.rope, spec_.batch}(arrays, stream_);
  }

  const LayerSpec& spec_;
  const LayerArrays& inputs_;
  mx::Stream stream_;
  mx::Dtype dtype_;
  mx::Dtype wide_;
  Arithmetic math_;
  size_t row_axes_;
  mx::array deviations_;  // centred twice, which recovers what rounding took from a large mean
  mx::array rstd_;
  mx::array normalized_;
};

}  // namespace

mx::array decomposed_layer(const LayerSpec& spec, const LayerArrays& inputs, mx::Stream stream) {
  return Steps(spec, inputs, stream).forward();
}

LayerArrays decomposed_gradients(const LayerSpec& spec, const LayerArrays& inputs,
                                 mx::Stream stream) {
  return Steps(spec, inputs, stream).backward();
}

}  // namespace ax
