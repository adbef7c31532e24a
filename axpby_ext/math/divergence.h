// KL(q || p) in one pass over both rows of logits, with no cancellation however close they are.
//
// With u = log(p / q), it is the sum of p - q - q u = q (exp(u) - 1 - u), whose terms are all
// positive. But u is known only when the whole row has been read. The chain rule gets round that:
// the divergence over several groups of classes is the divergence between the groups' totals, plus
// the q-weighted divergences within them. So the classes read so far act as one class that carries
// a divergence of its own.
#pragma once

#include "math/softmax.h"

namespace ax {
namespace math {

// Below this |u|, exp(u) - 1 - u comes from its series.
AX_CONST float kSeriesReach = 0.5f;

// Above this divergence, the terms are accurate enough without the series.
AX_CONST float kFarDivergence = 0.125f;

// Below this divergence, the rounding error of a logarithm is worth correcting.
AX_CONST float kCloseDivergence = 0x1p-10f;

// (exp(u) - 1 - u) / u^2.
template <class V>
AX_FN V exp_remainder(V u) {
  const int last = sizeof(V) == 8 ? 16 : 8;  // only a double has that size
  V factorial = V{} + 1.0f;
  AX_UNROLL
  for (int k = 2; k <= last; ++k) factorial *= float(k);
  V y = 1.0f / factorial;
  AX_UNROLL
  for (int k = last; k > 2; --k) {
    factorial /= float(k);
    y = fmadd(y, u, 1.0f / factorial);
  }
  return y;
}

// (x - y) - (max - target_max), which is small both for close rows and for shifted ones.
template <class V>
AX_FN V gap(V x, V y, Sum<V> maxes, bool halves) {
  const Sum<V> own = difference(x, y, halves);
  return halves ? own.high - maxes.high : (own.high - maxes.high) + (own.low - maxes.low);
}

template <class V>
struct Divergence {
  V max;
  V target_max;
  V sum_exp;  // of exp((logit - max) * scale)
  V target_sum_exp;
  V log_ratio;  // log(sum_exp / target_sum_exp), to more digits than they have
  V scaled_kl;  // the divergence times target_sum_exp
  V scale;
};

// A class, or a group of them, measured from a pair of maxima.
template <class V>
struct Group {
  V p;
  V q;
  V log_ratio;
};

template <class V>
AX_FN Divergence<V> start(Divergence<V>, V scale) {
  return {V{} - infinity(), V{} - infinity(), V{}, V{}, V{}, V{}, scale};
}

template <class V>
AX_FN Group<V> group_of(V x, V y, V max, V target_max, V scale, bool halves) {
  return {scaled_exp(x - origin(max), scale), scaled_exp(y - origin(target_max), scale),
          gap(x, y, difference(max, target_max, halves), halves) * scale};
}

// The state of a group, measured from new maxima. Only its sums, log_ratio and scaled_kl change.
template <class V>
AX_FN Divergence<V> with_maxes(Divergence<V> s, V max, V target_max, bool halves) {
  const Group<V> own = group_of(s.max, s.target_max, max, target_max, s.scale, halves);
  return {max,
          target_max,
          s.sum_exp * own.p,
          s.target_sum_exp * own.q,
          where(s.sum_exp == 0.0f, -infinity(), s.log_ratio + own.log_ratio),
          where(own.q == 0.0f, V{}, s.scaled_kl * own.q),
          s.scale};
}

// q * u, and 0 for a class that q rules out.
template <class V>
AX_FN V times_q(Group<V> group, V u) {
  return where(group.q == 0.0f, V{}, group.q * u);
}

// q (exp(u) - 1 - u), where `ratio` scales p to the total of q and `log_ratio` is minus its log.
template <class V>
AX_FN V kl_term(Group<V> group, V ratio, V log_ratio) {
  const V u = group.log_ratio - log_ratio;
  const V qu = times_q(group, u);
  return where(abs(u) < kSeriesReach, qu * u * exp_remainder(u),
               fmadd(group.p, ratio, -group.q) - qu);
}

// Joins groups that are measured from the maxima of `s`, whose scaled_kl is the sum of theirs. The
// first may be far the largest.
template <class V, int N>
AX_FN Divergence<V> join(Divergence<V> s, Batch<Group<V>, N> groups) {
  V p = groups.at[1].p;
  V q = groups.at[1].q;
  AX_UNROLL
  for (int i = 2; i < N; ++i) {
    p += groups.at[i].p;
    q += groups.at[i].q;
  }
  s.sum_exp = groups.at[0].p + p;
  s.target_sum_exp = groups.at[0].q + q;
  // A sum_exp is at least 1, unless all its logits are masked.
  const V ratio = s.target_sum_exp / at_least(s.sum_exp, V{} + 1.0f);
  s.log_ratio = -log(ratio);
  V drift = V{};
  AX_UNROLL
  for (int i = 1; i < N; ++i) drift += times_q(groups.at[i], groups.at[i].log_ratio - s.log_ratio);
  const V first = kl_term(groups.at[0], ratio, s.log_ratio);
  V between = first + (fmadd(p, ratio, -q) - drift);

  const auto close = s.scaled_kl + between < kFarDivergence * s.target_sum_exp;
  if (any_lane(close)) {
    V sum = first;
    AX_UNROLL
    for (int i = 1; i < N; ++i) sum += kl_term(groups.at[i], ratio, s.log_ratio);
    // Had log_ratio been exact, q (exp(u) - 1) would sum to 0. What it sums to is the error.
    drift += times_q(groups.at[0], groups.at[0].log_ratio - s.log_ratio);
    const V error = where(close && sum < kCloseDivergence * s.target_sum_exp,
                          (drift + sum) / s.target_sum_exp, V{});
    between = where(close, fmadd(-0.5f * s.target_sum_exp * error, error, sum), between);
    s.log_ratio += error;
  }
  const V scaled_kl =
      where(s.sum_exp == 0.0f, infinity(), s.scaled_kl + where(between < 0.0f, V{}, between));
  s.scaled_kl = where(s.target_sum_exp == 0.0f, V{}, scaled_kl);
  return s;
}

// A pair of -inf changes nothing, so it serves as padding. `halves` says that both rows are of a
// half type.
template <class V, int N>
AX_FN Divergence<V> step(Divergence<V> s, Batch<V, N> x, Batch<V, N> y, bool halves) {
  V max = s.max;
  V target_max = s.target_max;
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    max = at_least(x.at[i], max);
    target_max = at_least(y.at[i], target_max);
  }
  s = with_maxes(s, max, target_max, halves);
  Batch<Group<V>, N + 1> groups;
  groups.at[0] = {s.sum_exp, s.target_sum_exp, s.log_ratio};
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    groups.at[i + 1] = group_of(x.at[i], y.at[i], max, target_max, s.scale, halves);
  }
  return join(s, groups);
}

template <class V>
AX_FN Divergence<V> merge(Divergence<V> a, Divergence<V> b) {
  const V max = at_least(a.max, b.max);
  const V target_max = at_least(a.target_max, b.target_max);
  a = with_maxes(a, max, target_max, false);
  b = with_maxes(b, max, target_max, false);
  a.scaled_kl += b.scaled_kl;
  return join(a, Batch<Group<V>, 2>{{{a.sum_exp, a.target_sum_exp, a.log_ratio},
                                     {b.sum_exp, b.target_sum_exp, b.log_ratio}}});
}

template <class V>
AX_FN RowStatistics<V> finish(Divergence<V> s) {
  const V divergence = where(s.sum_exp > 0.0f, s.scaled_kl / s.target_sum_exp, not_a_number());
  return {s.max,        log(s.sum_exp),        divergence, s.log_ratio,
          s.target_max, log(s.target_sum_exp), V{},        V{}};
}

// The gradient of a logit x, or with `of_target` of its target y.
template <class V>
AX_FN V divergence_gradient(RowCoefficients<V> coefs, V x, V y, bool of_target, bool halves) {
  const RowStatistics<V> row = coefs.row;
  const V q = probability(log_probability(y, row.target_max, row.target_log_sum_exp, coefs.scale));
  const V u = fmadd(gap(x, y, difference(row.max, row.target_max, halves), halves), coefs.scale,
                    -row.extra);
  const V factor = coefs.scale * coefs.dsummary;
  if (of_target) return where(q == 0.0f, V{}, -factor * q * (u + row.summary));
  const V p = probability(log_probability(x, row.max, row.log_sum_exp, coefs.scale));
  return factor * where(abs(u) < kSeriesReach, q * fmadd(u * u, exp_remainder(u), u), p - q);
}

}  // namespace math
}  // namespace ax
