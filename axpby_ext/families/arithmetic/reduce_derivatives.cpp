// A gradient takes a pass for statistics that have lost nothing to rounding, and one elementwise
// pass. Those statistics are reductions with gradients of their own, which gives every higher
// order.
#include "families/arithmetic/reduce_derivatives.h"

#include <algorithm>
#include <numeric>

#include "core/checks.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/broadcast.h"
#include "families/arithmetic/elementwise.h"
#include "families/arithmetic/reductions.h"
#include "families/arithmetic/unary.h"
#include "mlx/ops.h"
#include "mlx/transforms.h"

namespace ax {
namespace {

using Maybe = std::optional<mx::array>;

// Each element's place gets the product of the others in its row. It only multiplies, by halves, so
// its derivatives of every order are right at zeros too.
mx::array others_in_rows(const mx::array& rows, mx::Stream s) {
  const int length = rows.shape(1);
  if (length == 1) return mx::ones_like(rows, s);
  const mx::array padding = mx::ones({rows.shape(0), length % 2}, rows.dtype(), s);
  const Arrays halves = mx::split(mx::concatenate({rows, padding}, 1, s), 2, 1, s);
  const mx::array outside = others_in_rows(mx::multiply(halves[0], halves[1], s), s);
  const Arrays others = {mx::multiply(outside, halves[1], s), mx::multiply(outside, halves[0], s)};
  return mx::slice(mx::concatenate(others, 1, s), {0, 0}, rows.shape(), s);
}

// The Hessian of the product over `axes`, times u.
mx::array product_hessian(const mx::array& x, const mx::array& u, const Axes& axes, mx::Stream s) {
  if (!has_fixed_shape(x, s) || !has_fixed_shape(u, s)) {
    fail("prod",
         "Its second derivative is built for one shape, so it cannot be compiled shapeless.");
  }
  const Arrays both = mx::broadcast_arrays({mx::astype(x, u.dtype(), s), u}, s);
  if (both[0].size() == 0) return both[1];
  const int rank = static_cast<int>(both[0].ndim());
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(
      order, [&](int axis) { return !std::ranges::binary_search(axes, axis - rank); });
  int length = 1;
  for (const int axis : axes) length *= both[0].shape(axis);

  const auto as_rows = [&](const mx::array& a) {
    return mx::reshape(mx::transpose(a, order, s), {-1, length}, s);
  };
  const mx::array weights = as_rows(both[1]);
  const std::function<mx::array(const mx::array&)> others = [&](const mx::array& a) {
    return others_in_rows(as_rows(a), s);
  };
  return mx::vjp(others, both[0], weights).second;
}

// A map of math/reduce_maps.h, whose operands are the terms x, a factor g, and statistics of x over
// `axes`. The statistics must take no gradient, except for the offset of Map::centered. So its
// derivatives are not elementwise.
class Weights final : public Elementwise {
 public:
  Weights(mx::Stream stream, Map map, mx::Dtype wide, mx::Dtype dtype, Axes axes)
      : Elementwise(stream, map, type_of(wide), dtype), wide_(wide), axes_(std::move(axes)) {}

  [[nodiscard]] bool equals(const Primitive& other) const override {
    return Elementwise::equals(other) && axes_ == static_cast<const Weights&>(other).axes_;
  }

 private:
  static constexpr int kTerms = 0;
  static constexpr int kFactor = 1;

  Arrays gradients(const Arrays& x, const Cotangents& cotangents, const std::vector<int>& argnums,
                   const Arrays& /*outputs*/) override {
    const Arithmetic m(wide_, stream());
    const mx::array c = widened(cotangents[0].value());
    Arrays results;
    for (const int i : argnums) {
      const mx::array terms = i == kFactor            ? with_factor(x, c)
                              : i != kTerms           ? c
                              : map() == Map::at_ties ? zeros_view(x[i], stream())
                                                      : along_terms(x, m.multiply(c, x[kFactor]));
      results.push_back(sum_like(terms, x[i], stream()));
    }
    return results;
  }

  Arrays output_tangents(const Arrays& x, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    const Arithmetic m(wide_, stream());
    Maybe sum;
    for (size_t k = 0; k < argnums.size(); ++k) {
      if (argnums[k] == kTerms && map() == Map::at_ties) continue;
      const mx::array t = widened(tangents[k]);
      const mx::array term = argnums[k] == kTerms    ? m.multiply(along_terms(x, t), x[kFactor])
                             : argnums[k] == kFactor ? with_factor(x, t)
                                                     : t;
      sum = sum ? m.add(*sum, term) : term;
    }
    mx::array tangent = mx::astype(sum.value_or(mx::array(0)), dtype(), stream());
    for (const mx::array& primal : x) tangent = broadcast_like(tangent, primal, stream());
    return {tangent};
  }

  mx::array widened(const mx::array& a) { return mx::astype(a, wide_, stream()); }

  // The part that is proportional to the factor, for another one.
  mx::array with_factor(const Arrays& x, const mx::array& factor) {
    Operands operands(x.begin(), x.end());
    operands[kFactor] = factor;
    if (map() == Map::centered) operands = {x[0], factor, x[2], 0.0};
    return std::make_shared<Weights>(stream(), map(), wide_, wide_, axes_)->of(operands);
  }

  // The change for a factor of 1, when the terms move by u. It is its own transpose.
  mx::array along_terms(const Arrays& x, const mx::array& u) {
    if (map() == Map::centered) return u;
    if (map() == Map::shifted_exp) return with_factor(x, u);
    return product_hessian(x[kTerms], u, axes_, stream());
  }

  mx::Dtype wide_;
  Axes axes_;
};

bool is_linear(Reduction reduction) {
  return reduction == Reduction::sum || reduction == Reduction::mean;
}

// The derivatives of a reduction of one operand by its terms. Arrays keep their reduced axes.
class Jacobian {
 public:
  Jacobian(const ReduceSpec& how, const mx::array& x, mx::Stream stream)
      : how_(how),
        stream_(stream),
        wide_(mx::promote_types(mx::promote_types(unary_dtype(how.map, x.dtype()), mx::float32),
                                x.dtype() == mx::complex64 ? mx::float32 : how.dtype)),
        m_(wide_, stream),
        terms_(how.map == Map::identity || is_linear(how.reduction)
                   ? x
                   : apply_map(how.map, {x}, float_domain(mx::promote_types(x.dtype(), wide_)),
                               wide_, stream)) {}

  [[nodiscard]] mx::Dtype wide() const { return wide_; }

  [[nodiscard]] mx::array number(double n) const { return mx::array(n, wide_); }

  // The terms' gradient, of type `dtype`, for the cotangents of the first two results. That of a
  // sum or a mean alone is not yet broadcast. `extreme` is the result of min or max, if it is known
  // exactly.
  [[nodiscard]] mx::array weigh(const Maybe& first, const Maybe& second, mx::Dtype dtype,
                                const Maybe& extreme = {}) const {
    const mx::Stream s = stream_;
    const mx::array g = first ? mx::astype(*first, wide_, s) : number(0);
    switch (how_.reduction) {
      case Reduction::sum: return mx::astype(first.value_or(g), dtype, s);
      case Reduction::mean: return per_term(g, dtype);
      case Reduction::min:
      case Reduction::max:
        return share_ties(g, extreme ? *extreme : statistics(how_.reduction)[0], dtype);
      case Reduction::prod: {
        const Arrays factors = statistics(Reduction::factors);
        return weighted(Map::other_factors, {terms_, g, constant(factors[0]), constant(factors[1])},
                        dtype);
      }
      case Reduction::logsumexp:
      case Reduction::softmax: {
        const Arrays softmax = statistics(Reduction::softmax);
        const bool of_sum = how_.reduction == Reduction::softmax;
        return weighted(Map::shifted_exp,
                        {terms_, of_sum ? g : m_.divide(g, softmax[0]), constant(softmax[1])},
                        dtype);
      }
      case Reduction::var:
      case Reduction::std_dev: return spread({}, g, dtype);
      default: return second ? spread(first, *second, dtype) : per_term(g, dtype);
    }
  }

 private:
  [[nodiscard]] mx::array constant(const mx::array& a) const {
    return without_gradient(a, stream_);
  }

  [[nodiscard]] mx::array count() const {
    return mx::number_of_elements(constant(terms_), how_.axes, false,
                                  wide_ == mx::float64 ? wide_ : mx::float32, stream_);
  }

  [[nodiscard]] mx::array per_term(const mx::array& g, mx::Dtype dtype) const {
    if (wide_ != mx::complex64) return mx::astype(m_.divide(g, count()), dtype, stream_);
    return m_.multiply(g, Arithmetic(mx::float32, stream_).divide(1.0, count()));
  }

  [[nodiscard]] Arrays statistics(Reduction reduction) const {
    return ReduceSpec{reduction, how_.axes, true, wide_, Map::identity, how_.ddof}({terms_},
                                                                                   stream_);
  }

  [[nodiscard]] mx::array weighted(Map map, const Operands& operands, mx::Dtype dtype) const {
    return std::make_shared<Weights>(stream_, map, operands[1].array()->dtype(), dtype, how_.axes)
        ->of(operands);
  }

  [[nodiscard]] mx::array share_ties(const mx::array& g, const mx::array& result,
                                     mx::Dtype dtype) const {
    const mx::array extreme = constant(result);
    const mx::array ties = ReduceSpec{Reduction::sum, how_.axes, true, wide_, Map::is_tie}(
        {constant(terms_), extreme}, stream_)[0];
    return weighted(Map::at_ties, {terms_, m_.divide(g, ties), extreme}, dtype);
  }

  // For the cotangents of the mean and of the variance, or of the standard deviation. Where that is
  // 0 it has a kink, and its gradient is taken to be 0.
  [[nodiscard]] mx::array spread(const Maybe& of_mean, const mx::array& of_spread,
                                 mx::Dtype dtype) const {
    const mx::Stream s = stream_;
    const Arrays centering = statistics(Reduction::centering);
    const mx::array& variance = centering[1];
    const mx::array left = how_.ddof == 0 ? count() : m_.subtract(count(), how_.ddof);
    mx::array degrees = how_.ddof > 0 ? m_.select(m_.less(left, 0.0), 0.0, left) : left;
    if (of_mean && how_.ddof > 0) {
      // A variance with no degrees of freedom must not spoil the mean's gradient if its cotangent
      // is 0.
      degrees = m_.select(of_spread, degrees, m_.select(degrees, degrees, 1.0));
    }
    const Operand per_slope =
        how_.reduction == Reduction::std_dev
            ? Operand(unary(Map::sqrt, m_.select(variance, variance, INFINITY), s))
            : Operand(0.5);
    const mx::array slope = m_.divide(m_.divide(of_spread, degrees), per_slope);
    const mx::array offset =
        m_.subtract(of_mean ? Operand(m_.divide(*of_mean, count())) : Operand(0.0),
                    m_.multiply(slope, centering[0]));
    return weighted(Map::centered, {terms_, slope, constant(centering[2]), offset}, dtype);
  }

  const ReduceSpec& how_;
  mx::Stream stream_;
  mx::Dtype wide_;
  Arithmetic m_;
  mx::array terms_;
};

Arrays push_forward_products(const ReduceSpec& how, const Arrays& operands, const Maybe& da,
                             const Maybe& db, mx::Stream s) {
  if (!da || !db) return how({da.value_or(operands[0]), db.value_or(operands[1])}, s);
  ReduceSpec wide = how;
  wide.dtype = mx::promote_types(how.dtype, mx::float32);
  return {
      Arithmetic(how.dtype, s).add(wide({*da, operands[1]}, s)[0], wide({operands[0], *db}, s)[0])};
}

}  // namespace

mx::array pull_back(const ReduceSpec& how, const Arrays& operands, int slot,
                    const Cotangents& cotangents, const Arrays& results, mx::Stream s) {
  const auto with_axes = [&](const Maybe& a) -> Maybe {
    return how.keepdims || !a ? a : insert_axes(*a, how.axes, s);
  };
  const mx::array& x = operands[slot];
  const Maybe first = with_axes(cotangents[0]);
  if (how.map == Map::conj_product) {
    const mx::array& g = first.value();
    // A product with the other operand broadcasts it, if that has the whole shape.
    const mx::array& other = operands[1 - slot];
    const mx::array everywhere =
        other.shape() == x.shape() && has_fixed_shape(x, s) && has_fixed_shape(other, s)
            ? g
            : broadcast_like(broadcast_like(g, x, s), other, s);
    if (slot == 0) return pull_back_product(x, everywhere, operands[1], s);
    return pull_back_product(x, unary(Map::conj, operands[0], s), everywhere, s);
  }

  const Jacobian jacobian(how, x, s);
  const Maybe second = cotangents.size() > 1 ? with_axes(cotangents[1]) : Maybe();
  if (how.map == Map::identity) {
    const bool exact = is_extreme(how.reduction) && how.dtype == x.dtype();
    return broadcast_like(
        jacobian.weigh(first, second, x.dtype(), exact ? with_axes(results[0]) : Maybe()), x, s);
  }
  const mx::Dtype dtype = how.reduction == Reduction::sum ? how.dtype : jacobian.wide();
  return broadcast_like(
      chain_rule(how.map, Mode::reverse, x, jacobian.weigh(first, second, dtype), x.dtype(), s), x,
      s);
}

Arrays push_forward(const ReduceSpec& how, const Arrays& operands,
                    const std::array<Maybe, kReduceOperands>& tangents, mx::Stream s) {
  if (how.map == Map::conj_product) {
    return push_forward_products(how, operands, tangents[0], tangents[1], s);
  }
  const Jacobian jacobian(how, operands[0], s);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the only operand has a tangent
  mx::array t = *tangents[0];
  if (how.map != Map::identity)
    t = chain_rule(how.map, Mode::forward, operands[0], t, jacobian.wide(), s);
  const auto reduced = [&](Reduction reduction, Map map, Arrays terms) {
    return ReduceSpec{reduction, how.axes, how.keepdims, how.dtype, map}(std::move(terms), s)[0];
  };
  const auto along = [&](const Maybe& first, const Maybe& second) {
    return reduced(Reduction::sum, Map::conj_product,
                   {jacobian.weigh(first, second, jacobian.wide()), t});
  };
  if (is_linear(how.reduction)) return {reduced(how.reduction, Map::identity, {t})};

  const mx::array one = jacobian.number(1);
  const bool has_mean =
      how.reduction == Reduction::moments || how.reduction == Reduction::centering;
  Arrays moved = has_mean ? Arrays{reduced(Reduction::mean, Map::identity, {t}), along({}, one)}
                          : Arrays{along(one, {})};
  // The others are statistics that are held constant.
  while (std::ssize(moved) < results_of(how.reduction)) moved.push_back(zeros_view(moved[0], s));
  return moved;
}

}  // namespace ax
