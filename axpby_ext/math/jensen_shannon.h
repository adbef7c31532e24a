// The Jensen-Shannon divergence: beta KL(q || m) + (1 - beta) KL(p || m), for the mixture
// m = beta q + (1 - beta) p.
//
// A class's m needs both normalisers, so this is a second pass, after that of math/divergence.h. As
// there, each KL is a sum of terms that are all positive. They are found from the larger of p and q
// and from u = log(p / q) alone, so no two probabilities are ever subtracted.
#pragma once

#include "math/divergence.h"

namespace ax {
namespace math {

// Below this sum of |p - q|, the sum of p - q is accurate enough to correct log_ratio.
AX_CONST float kCloseVariation = 0.125f;

// A class in the mixture, in units of the larger of its two probabilities.
template <class V>
struct MixedClass {
  V smaller;
  V shortfall;  // 1 - smaller
  V above;      // log(larger / m)
  V below;      // log(m / smaller)
};

// The two logarithms add up to |u|. That of the side which gives m the most is log1p of a positive
// number, and subtracting it leaves the other, so neither cancels however uneven the shares are.
template <class V>
AX_FN MixedClass<V> mixed_class(V u, Shares<V> shares) {
  // It is NaN for a class that both rows mask.
  const V distance = where(abs(u) < -kLowestLogit, abs(u), V{} - kLowestLogit);
  const V smaller = scaled_exp(-distance);
  const V shortfall =
      where(distance < kSeriesReach,
            fmadd(-distance * distance, exp_remainder(-distance), distance), 1.0f - smaller);
  const V of_larger = where(u > 0.0f, shares.own, shares.target);
  const V of_smaller = where(u > 0.0f, shares.target, shares.own);
  const auto larger_leads = of_smaller * smaller <= of_larger;
  // The divisor is at least the lesser share, which is a normal number.
  const V lead = log1p_of_positive(
      quotient(where(larger_leads, of_smaller, of_larger) * shortfall,
               where(larger_leads, fmadd(of_smaller, smaller, of_larger), smaller)));
  const V rest = distance - lead;
  return {smaller, shortfall, where(larger_leads, lead, rest), where(larger_leads, rest, lead)};
}

// m - p - p v for v = log(m / p), given m - p.
template <class V>
AX_FN V mixture_term(V p, V v, V excess) {
  return where(abs(v) < kSeriesReach, p * v * v * exp_remainder(v), fmadd(-p, v, excess));
}

// What the second pass is given.
template <class V>
struct Mixture {
  Divergence<V> rows;
  Shares<V> shares;
};

template <class V>
struct JensenShannon {
  V kl;         // KL(p || m)
  V target_kl;  // KL(q || m)
  V drift;      // the sum of p - q, which is 0 but for the error of log_ratio
  V variation;  // the sum of |p - q|
  Mixture<V> mixture;
};

// Only the sums differ between the states of a row.
template <class V>
AX_FN int words_in(JensenShannon<V>) {
  return 4;
}

template <class V>
AX_FN JensenShannon<V> start(JensenShannon<V>, Mixture<V> mixture) {
  return {V{}, V{}, V{}, V{}, mixture};
}

template <class V>
AX_FN JensenShannon<V> merge(JensenShannon<V> a, JensenShannon<V> b) {
  return {a.kl + b.kl, a.target_kl + b.target_kl, a.drift + b.drift, a.variation + b.variation,
          a.mixture};
}

// A pair of -inf changes nothing, so it serves as padding. Halves get no short cut: where one
// dwarfs the other, as in rows that lie 1e4 apart, their difference is not exact.
template <class V, int N>
AX_FN JensenShannon<V> step(JensenShannon<V> s, Batch<V, N> x, Batch<V, N> y, bool /*halves*/) {
  const Divergence<V> rows = s.mixture.rows;
  const Shares<V> shares = s.mixture.shares;
  const Sum<V> maxes = difference(rows.max, rows.target_max, false);
  // NVRTC would move a division behind the choice between these two, and so into the loop.
  const V top = reciprocal(rows.sum_exp);
  const V target_top = reciprocal(rows.target_sum_exp);
  JensenShannon<V> sums = start(s, s.mixture);
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    const V u = fmadd(gap(x.at[i], y.at[i], maxes, false), rows.scale, -rows.log_ratio);
    const MixedClass<V> c = mixed_class(u, shares);
    const auto p_is_larger = u > 0.0f;
    const V larger =
        scaled_exp(where(p_is_larger, x.at[i] - rows.max, y.at[i] - rows.target_max), rows.scale) *
        where(p_is_larger, top, target_top);
    const V of_larger = mixture_term(V{} + 1.0f, -c.above,
                                     -where(p_is_larger, shares.target, shares.own) * c.shortfall);
    const V of_smaller = mixture_term(c.smaller, c.below,
                                      where(p_is_larger, shares.own, shares.target) * c.shortfall);
    sums.kl = fmadd(larger, where(p_is_larger, of_larger, of_smaller), sums.kl);
    sums.target_kl = fmadd(larger, where(p_is_larger, of_smaller, of_larger), sums.target_kl);
    sums.drift = fmadd(larger, where(p_is_larger, c.shortfall, -c.shortfall), sums.drift);
    sums.variation = fmadd(larger, c.shortfall, sums.variation);
  }
  return merge(s, sums);
}

// Less what an error in every log(p / m) added to it.
template <class V>
AX_FN V corrected_kl(V kl, V error) {
  const V rest = fmadd(-0.5f * error, error, kl);
  return where(rest < 0.0f, V{}, rest);
}

// The first pass refines log_ratio only if KL(q || p) is small. Rows may be close although it is
// large or infinite: one class that q finds rare and p rules out is enough.
template <class V>
AX_FN RowStatistics<V> finish(JensenShannon<V> s) {
  const Shares<V> shares = s.mixture.shares;
  // An error moves the smaller probability of each class, and those sum to 1 - variation / 2.
  const V error =
      where(s.variation < kCloseVariation, s.drift / fmadd(s.variation, -0.5f, 1.0f), V{});
  const auto defined = s.mixture.rows.sum_exp * s.mixture.rows.target_sum_exp > 0.0f;
  RowStatistics<V> row = finish(s.mixture.rows);
  row.extra += error;
  row.kl = where(defined, corrected_kl(s.kl, shares.target * error), not_a_number());
  row.target_kl = where(defined, corrected_kl(s.target_kl, shares.own * error), not_a_number());
  row.summary = fmadd(shares.own, row.kl, shares.target * row.target_kl);
  return row;
}

// The gradient of a logit x, (1 - beta) p (log(p / m) - KL(p || m)), or with `of_target` the like
// for its target y.
template <class V>
AX_FN V jensen_shannon_gradient(RowCoefficients<V> coefs, V x, V y, bool of_target) {
  const RowStatistics<V> row = coefs.row;
  const V u =
      fmadd(gap(x, y, difference(row.max, row.target_max, false), false), coefs.scale, -row.extra);
  const MixedClass<V> c = mixed_class(u, coefs.shares);
  const V factor = coefs.scale * coefs.dsummary;
  if (of_target) {
    const V q =
        probability(log_probability(y, row.target_max, row.target_log_sum_exp, coefs.scale));
    return factor *
           (coefs.shares.target * q * (where(u > 0.0f, -c.below, c.above) - row.target_kl));
  }
  const V p = probability(log_probability(x, row.max, row.log_sum_exp, coefs.scale));
  return factor * (coefs.shares.own * p * (where(u > 0.0f, c.above, -c.below) - row.kl));
}

}  // namespace math
}  // namespace ax
