// For forward mode, higher derivatives and the temperature's gradient. Every product absorbs, so
// that a masked logit or a cotangent of 0 gives 0 at every order.
#include "families/loss/decomposition.h"

#include <cmath>

#include "core/axes.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/broadcast.h"
#include "families/arithmetic/reductions.h"
#include "families/arithmetic/unary.h"
#include "families/gather/op.h"
#include "math/softmax.h"
#include "mlx/ops.h"
#include "mlx/transforms.h"

namespace ax {
namespace {

mx::array over_last(Reduction reduction, const mx::array& a, size_t count, mx::Stream s) {
  const Axes axes = last_axes(count);
  return reduce(reduction, a, {.axes = std::vector<int64_t>(axes.begin(), axes.end())}, s)[0];
}

// With new last axes.
mx::array to_rank(const mx::array& a, size_t rank, mx::Stream s) {
  return insert_axes(a, last_axes(rank - a.ndim()), s);
}

// Whether each row has a softmax, and so a finite log_sum_exp; and if asked, a finite summary.
mx::array is_finite(const LossSettings& settings, const LossArrays& arrays, bool with_summary,
                    mx::Stream s) {
  const mx::array statistics = without_gradient(arrays[Role::statistics].value(), s);
  const Arithmetic m(statistics.dtype(), s);
  const mx::array fields({kLogSumExpField,
                          has_target(settings.loss) ? kTargetLogSumExpField : kLogSumExpField,
                          with_summary ? kSummaryField : kLogSumExpField});
  const mx::array values =
      take_along_axis(statistics, insert_axes(fields, last_axes(statistics.ndim() - 1, 1), s), -1,
                      IndexMode::fill, {}, s);
  return over_last(Reduction::all, m.less(unary(Map::abs, values, s), INFINITY), 1, s);
}

// 1 / temperature, for an array of this rank that starts with the rows.
Operand scale_for(const LossSettings& settings, const LossArrays& arrays, size_t rank,
                  mx::Stream s) {
  const auto& temperature = arrays[Role::temperature];
  if (!temperature) return settings.scale;
  return to_rank(Arithmetic(loss_dtype(arrays), s).divide(1.0, *temperature), rank, s);
}

// Gradients before their last factor, 1 / temperature. It may be huge, so it must come last in a
// tangent too.
class Decomposer {
 public:
  // Rows that are not `live` are replaced by zeros, and so are their gradients.
  Decomposer(const LossSettings& settings, const LossArrays& arrays, const mx::array& live,
             mx::Stream stream)
      : settings_(settings),
        arrays_(arrays),
        dtype_(loss_dtype(arrays)),
        s_(stream),
        m_(dtype_, stream),
        rank_(live.ndim() + 1),
        live_(to_rank(live, rank_, stream)),
        log_p_(log_softmax(Role::logits)),
        p_(unary(Map::exp, log_p_, stream)),
        log_q_(has_target(settings.loss) ? log_softmax(Role::second) : log_p_) {}

  [[nodiscard]] mx::array gradient(Role of) const {
    if (of == Role::temperature) {
      // A scaled logit moves by minus itself. A row's gradients sum to 0, so any shift will do, and
      // that by the mean cancels least.
      mx::array terms = times(gradient(Role::logits), deviation(p_, log_p_));
      if (has_target(settings_.loss)) {
        const mx::array q = unary(Map::exp, log_q_, s_);
        terms = m_.add(terms, times(gradient(Role::second), deviation(q, log_q_)));
      }
      const size_t within = rank_ - arrays_[of].value().ndim();
      return m_.multiply(over_last(Reduction::sum, terms, within, s_), -1.0);
    }
    std::optional<mx::array> sum;
    if (arrays_[Role::pick_cotangent]) sum = of_picks();
    if (const auto& cotangent = arrays_[Role::summary_cotangent]) {
      const mx::array term = times(to_rank(*cotangent, rank_, s_), of_summary(of));
      sum = sum ? m_.add(*sum, term) : term;
    }
    return m_.select(live_, sum.value(), 0.0);
  }

 private:
  [[nodiscard]] mx::array times(const Operand& a, const Operand& b) const {
    return m_.absorbing_product(a, b);
  }

  [[nodiscard]] mx::array input(Role role) const {
    return m_.select(live_, arrays_[role].value(), 0.0);
  }

  [[nodiscard]] mx::array over_classes(Reduction reduction, const mx::array& a) const {
    return reduce(reduction, a, {.axes = {{-1}}, .keepdims = true}, s_)[0];
  }

  [[nodiscard]] mx::array log_softmax(Role role) const {
    const mx::array x = input(role);
    const mx::array max = over_classes(Reduction::max, without_gradient(x, s_));
    const mx::array scaled = times(m_.subtract(x, max), scale_for(settings_, arrays_, rank_, s_));
    // The tangent of a masked logit may be anything.
    const mx::array d = m_.select(m_.equal(scaled, -INFINITY), -INFINITY, scaled);
    return m_.subtract(d, over_classes(Reduction::logsumexp, d));
  }

  [[nodiscard]] mx::array of_picks() const {
    const mx::array& given = arrays_[Role::indices].value();
    const size_t rank = std::max(given.ndim(), rank_);
    const mx::array indices = to_rank(given, rank, s_);
    const Axes between = last_axes(rank - rank_, 1);
    const mx::array p = insert_axes(p_, between, s_);
    const mx::array in_row = take_along_axis(broadcast_like(mx::array(true), p, s_), indices, -1,
                                             IndexMode::fill, int64_t{0}, s_);
    const mx::array of_log_p = m_.multiply(to_rank(arrays_[Role::pick_cotangent].value(), rank, s_),
                                           settings_.negated ? -1 : 1);
    const mx::array cotangent =
        m_.select(in_row, m_.select(m_.less(indices, 0.0), 0.0, of_log_p), 0.0);
    const mx::array total =
        to_rank(over_last(Reduction::sum, cotangent, rank - rank_ + 1, s_), rank, s_);
    const mx::array spread = times(m_.multiply(total, -1.0), p);
    return drop_axes(scatter_add_along_axis(spread, indices, cotangent, -1, IndexMode::fill, s_),
                     between, s_);
  }

  [[nodiscard]] mx::array of_summary(Role of) const {
    if (settings_.loss == Loss::entropy) return centred(p_, m_.multiply(log_p_, -1.0));
    if (settings_.loss == Loss::divergence) {
      const mx::array q = unary(Map::exp, log_q_, s_);
      return of == Role::second ? centred(q, m_.subtract(log_q_, log_p_)) : m_.subtract(p_, q);
    }
    if (settings_.loss == Loss::jensen_shannon) {
      const double beta = settings_.beta;
      if (of == Role::logits)
        return m_.multiply(centred(p_, log_mixture(log_p_, log_q_, 1 - beta, beta)), beta - 1);
      const mx::array q = unary(Map::exp, log_q_, s_);
      return m_.multiply(centred(q, log_mixture(log_q_, log_p_, beta, 1 - beta)), -beta);
    }
    const double keep = 1 - settings_.smoothing;
    if (of == Role::second) return m_.multiply(log_p_, -keep);
    const mx::array classes =
        mx::number_of_elements(without_gradient(p_, s_), {-1}, false, dtype_, s_);
    const mx::array spread = m_.divide(settings_.smoothing, classes);
    if (!arrays_[Role::second]) return m_.subtract(m_.multiply(p_, settings_.smoothing), spread);
    const mx::array weights = affine(input(Role::second), keep, spread, dtype_, s_);
    return m_.subtract(times(p_, over_classes(Reduction::sum, weights)), weights);
  }

  // log(m / a) for the mixture m = of_a a + of_b b. Each branch is the same smooth function, so the
  // choice between them changes no derivative.
  [[nodiscard]] mx::array log_mixture(const mx::array& log_a, const mx::array& log_b, double of_a,
                                      double of_b) const {
    const auto bounded = [&](const mx::array& x) {
      return m_.select(m_.less(x, math::kLowestLogit), math::kLowestLogit, x);
    };
    const auto apply = [&](Map map, const mx::array& x) { return unary(map, x, s_); };
    const mx::array v = m_.subtract(bounded(log_b), bounded(log_a));
    // m / a - 1. Where it is small, a sum of logarithms would cancel.
    const auto excess = [&](const mx::array& x) { return m_.multiply(apply(Map::expm1, x), of_b); };
    const mx::array near = m_.less(apply(Map::abs, excess(without_gradient(v, s_))), 0.5);
    const mx::array log_of_b = m_.add(v, std::log(of_b));
    const mx::array lead = m_.subtract(log_of_b, std::log(of_a));
    const mx::array a_leads = m_.less(lead, 0.0);
    const mx::array rest = apply(Map::exp, m_.select(a_leads, lead, m_.multiply(lead, -1.0)));
    return m_.add(m_.select(near, 0.0, m_.select(a_leads, std::log(of_a), log_of_b)),
                  apply(Map::log1p, m_.select(near, excess(m_.select(near, v, 0.0)), rest)));
  }

  // value - its mean.
  [[nodiscard]] mx::array deviation(const mx::array& probability, const mx::array& value) const {
    return m_.subtract(value, over_classes(Reduction::sum, times(probability, value)));
  }

  [[nodiscard]] mx::array centred(const mx::array& probability, const mx::array& value) const {
    return times(probability, deviation(probability, value));
  }

  const LossSettings& settings_;
  const LossArrays& arrays_;
  mx::Dtype dtype_;
  mx::Stream s_;
  Arithmetic m_;
  size_t rank_;  // of the logits
  mx::array live_;
  mx::array log_p_;
  mx::array p_;
  mx::array log_q_;
};

}  // namespace

mx::array decomposed_gradient(const LossSettings& settings, const LossArrays& arrays, Role of,
                              mx::Stream s) {
  const Arithmetic m(loss_dtype(arrays), s);
  // As in the kernels, a row that is not finite gives NaN only if it has a cotangent.
  mx::array live = is_finite(settings, arrays, true, s);
  for (const Role role : {Role::pick_cotangent, Role::summary_cotangent}) {
    if (const auto& cotangent = arrays[role]) {
      live = m.select(over_last(Reduction::any, *cotangent, cotangent->ndim() - live.ndim(), s),
                      1.0, live);
    }
  }
  const mx::array gradient = Decomposer(settings, arrays, live, s).gradient(of);
  return m.absorbing_product(gradient, scale_for(settings, arrays, gradient.ndim(), s));
}

// The gradients are linear in the cotangents, and this is their transpose.
LossArrays decomposed_tangents(const LossSettings& settings, const LossArrays& inputs,
                               const LossArrays& results, const LossArrays& tangents,
                               mx::Stream s) {
  const Arithmetic m(loss_dtype(inputs), s);
  const mx::array defined = is_finite(settings, results, false, s);
  std::vector<Role> outputs;
  Arrays zeros;
  for (const Role role : {Role::picks, Role::summary}) {
    if (!results[role]) continue;
    outputs.push_back(role);
    zeros.push_back(zeros_view(results[role].value(), s));
  }
  std::vector<Role> moving;
  Arrays directions;
  for (const Role role : {Role::logits, Role::second, Role::temperature}) {
    if (!tangents[role]) continue;
    moving.push_back(role);
    directions.push_back(tangents[role].value());
  }
  const auto gradients = [&](const Arrays& cotangents) {
    LossArrays arrays = inputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      arrays[outputs[i] == Role::picks ? Role::pick_cotangent : Role::summary_cotangent] =
          cotangents[i];
    }
    const Decomposer decomposer(settings, arrays, defined, s);
    Arrays found;
    for (const Role role : moving) {
      const mx::array like = zeros_view(inputs[role].value(), loss_dtype(inputs), s);
      found.push_back(sum_like(decomposer.gradient(role), like, s));
    }
    return found;
  };
  const Arrays unscaled = mx::vjp(gradients, zeros, directions).second;
  LossArrays moved;
  moved[Role::statistics] = zeros_view(results[Role::statistics].value(), s);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const size_t rank = unscaled[i].ndim();
    const mx::array tangent =
        m.absorbing_product(unscaled[i], scale_for(settings, inputs, rank, s));
    moved[outputs[i]] = m.select(to_rank(defined, rank, s), tangent, NAN);
  }
  return moved;
}

}  // namespace ax
