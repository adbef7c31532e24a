// The gradients of the losses as graphs of other ops, for forward mode and for higher derivatives.
// Wherever a masked logit would make 0 * inf, the infinity is replaced before the product.
#include "families/loss/gradient.h"

#include "families/gather/op.h"
#include "families/map/op.h"
#include "families/map/op_unary.h"
#include "families/reduce/op.h"
#include "mlx/ops.h"

namespace ax {
namespace {

class Decomposer {
 public:
  Decomposer(const LossSettings& settings, const LossArrays& arrays, mx::Stream stream)
      : settings_(settings),
        arrays_(arrays),
        dtype_(loss_dtype(arrays)),
        s_(stream),
        log_p_(log_softmax(Role::logits)),
        p_(unary(Map::exp, log_p_, stream)) {}

  [[nodiscard]] mx::array gradient(Role of) const {
    mx::array sum = number(0);
    if (arrays_[Role::pick_cotangent]) sum = of_picks();
    if (const auto& cotangent = arrays_[Role::summary_cotangent]) {
      sum = mx::add(sum, times(mx::expand_dims(*cotangent, -1, s_), of_summary(of)), s_);
    }
    return scale(sum, settings_.scale, dtype_, s_);
  }

 private:
  [[nodiscard]] mx::array number(double n) const { return mx::array(n, dtype_); }
  [[nodiscard]] mx::array times(const mx::array& a, const mx::array& b) const {
    return mx::multiply(a, b, s_);
  }
  [[nodiscard]] mx::array minus(const mx::array& a, const mx::array& b) const {
    return mx::subtract(a, b, s_);
  }
  [[nodiscard]] mx::array wide(Role role) const {
    return mx::astype(arrays_[role].value(), dtype_, s_);
  }

  [[nodiscard]] mx::array over_classes(Reduction reduction, const mx::array& a) const {
    return reduce(reduction, a, {.axes = {{-1}}, .keepdims = true}, s_)[0];
  }

  [[nodiscard]] mx::array classes(mx::Dtype dtype, bool inverted) const {
    return mx::number_of_elements(mx::stop_gradient(p_, s_), {-1}, inverted, dtype, s_);
  }

  [[nodiscard]] mx::array log_softmax(Role role) const {
    const mx::array x = wide(role);
    const mx::array max = over_classes(Reduction::max, mx::stop_gradient(x, s_));
    const mx::array d = scale(minus(x, max), settings_.scale, dtype_, s_);
    return minus(d, over_classes(Reduction::logsumexp, d));
  }

  // 0 where the probability that it will be multiplied by is.
  [[nodiscard]] mx::array where_possible(const mx::array& probability, const mx::array& a) const {
    return mx::where(mx::equal(probability, number(0), s_), number(0), a, s_);
  }

  [[nodiscard]] mx::array of_picks() const {
    const auto with_class_axis = [this](const mx::array& a) {
      return a.ndim() < p_.ndim() ? mx::expand_dims(a, -1, s_) : a;
    };
    const mx::array indices =
        with_class_axis(mx::astype(arrays_[Role::indices].value(), mx::int64, s_));
    const mx::array of_log_p = with_class_axis(
        scale(arrays_[Role::pick_cotangent].value(), settings_.negated ? -1 : 1, dtype_, s_));
    const mx::array valid = mx::logical_and(mx::greater_equal(indices, mx::array(0, mx::int64), s_),
                                            mx::less(indices, classes(mx::int64, false), s_), s_);
    const mx::array cotangent = mx::where(valid, of_log_p, number(0), s_);
    const mx::array spread = times(mx::negative(over_classes(Reduction::sum, cotangent), s_), p_);
    return scatter_add_along_axis(spread, indices, cotangent, -1, IndexMode::fill, s_);
  }

  [[nodiscard]] mx::array of_summary(Role of) const {
    if (settings_.loss == Loss::entropy) return centred(p_, mx::negative(log_p_, s_));
    if (settings_.loss == Loss::divergence) {
      const mx::array log_q = log_softmax(Role::second);
      const mx::array q = unary(Map::exp, log_q, s_);
      return of == Role::second ? centred(q, minus(log_q, log_p_)) : minus(p_, q);
    }
    const double keep = 1 - settings_.smoothing;
    if (of == Role::second) return scale(log_p_, -keep, dtype_, s_);
    const mx::array spread = scale(classes(dtype_, true), settings_.smoothing, dtype_, s_);
    if (!arrays_[Role::second]) return minus(scale(p_, settings_.smoothing, dtype_, s_), spread);
    const mx::array weights = affine(wide(Role::second), keep, spread, dtype_, s_);
    return minus(times(p_, over_classes(Reduction::sum, weights)), weights);
  }

  // probability * (value - its mean).
  [[nodiscard]] mx::array centred(const mx::array& probability, const mx::array& value) const {
    const mx::array finite = where_possible(probability, value);
    return times(probability,
                 minus(finite, over_classes(Reduction::sum, times(probability, finite))));
  }

  const LossSettings& settings_;
  const LossArrays& arrays_;
  mx::Dtype dtype_;
  mx::Stream s_;
  mx::array log_p_;
  mx::array p_;
};

}  // namespace

mx::array decomposed_gradient(const LossSettings& settings, const LossArrays& arrays, Role of,
                              mx::Stream stream) {
  return Decomposer(settings, arrays, stream).gradient(of);
}

}  // namespace ax
