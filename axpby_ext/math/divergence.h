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

// (x - y) - (top - target_top), which is small both for close rows and for shifted ones.
template <class V>
AX_FN V gap(V x, V y, Sum<V> tops, bool halves) {
  const Sum<V> own = difference(x, y, halves);
  return halves ? own.high - tops.high : (own.high - tops.high) + (own.low - tops.low);
}

template <class V>
struct Divergence {
  V top;
  V target_top;
  V total;  // of exp((logit - top) * scale)
  V target_total;
  V log_ratio;  // log(total / target_total), to more digits than they have
  V excess;     // the divergence times target_total
  V scale;
};

// A class, or a group of them, measured from a pair of tops.
template <class V>
struct Share {
  V p;
  V q;
  V log_ratio;
};

template <class V>
AX_FN Divergence<V> start(Divergence<V>, V scale) {
  return {V{} - infinity(), V{} - infinity(), V{}, V{}, V{}, V{}, scale};
}

template <class V>
AX_FN Share<V> share_of(V x, V y, V top, V target_top, V scale, bool halves) {
  return {mass(x - origin(top), scale), mass(y - origin(target_top), scale),
          gap(x, y, difference(top, target_top, halves), halves) * scale};
}

// The state of a group, measured from new tops. Only its totals, log_ratio and excess change.
template <class V>
AX_FN Divergence<V> with_tops(Divergence<V> s, V top, V target_top, bool halves) {
  const Share<V> own = share_of(s.top, s.target_top, top, target_top, s.scale, halves);
  return {top,
          target_top,
          s.total * own.p,
          s.target_total * own.q,
          where(s.total == 0.0f, -infinity(), s.log_ratio + own.log_ratio),
          where(own.q == 0.0f, V{}, s.excess * own.q),
          s.scale};
}

// q * u, and 0 for a class that q rules out.
template <class V>
AX_FN V times_q(Share<V> share, V u) {
  return where(share.q == 0.0f, V{}, share.q * u);
}

// q (exp(u) - 1 - u), where `ratio` scales p to the total of q and `log_ratio` is minus its log.
template <class V>
AX_FN V excess_of(Share<V> share, V ratio, V log_ratio) {
  const V u = share.log_ratio - log_ratio;
  const V qu = times_q(share, u);
  return where(abs(u) < kSeriesReach, qu * u * exp_remainder(u),
               fmadd(share.p, ratio, -share.q) - qu);
}

// Joins groups that are measured from the tops of `s`, whose excess is the sum of theirs. The first
// may be far the largest.
template <class V, int N>
AX_FN Divergence<V> join(Divergence<V> s, Batch<Share<V>, N> shares) {
  V p = shares.at[1].p;
  V q = shares.at[1].q;
  AX_UNROLL
  for (int i = 2; i < N; ++i) {
    p += shares.at[i].p;
    q += shares.at[i].q;
  }
  s.total = shares.at[0].p + p;
  s.target_total = shares.at[0].q + q;
  // A total is at least 1, unless all its logits are masked.
  const V ratio = s.target_total / at_least(s.total, V{} + 1.0f);
  s.log_ratio = -log(ratio);
  V drift = V{};
  AX_UNROLL
  for (int i = 1; i < N; ++i) drift += times_q(shares.at[i], shares.at[i].log_ratio - s.log_ratio);
  const V first = excess_of(shares.at[0], ratio, s.log_ratio);
  V between = first + (fmadd(p, ratio, -q) - drift);

  const auto close = s.excess + between < kFarDivergence * s.target_total;
  if (any_lane(close)) {
    V sum = first;
    AX_UNROLL
    for (int i = 1; i < N; ++i) sum += excess_of(shares.at[i], ratio, s.log_ratio);
    // Had log_ratio been exact, q (exp(u) - 1) would sum to 0. What it sums to is the error.
    drift += times_q(shares.at[0], shares.at[0].log_ratio - s.log_ratio);
    const V error = where(close && sum < kCloseDivergence * s.target_total,
                          (drift + sum) / s.target_total, V{});
    between = where(close, fmadd(-0.5f * s.target_total * error, error, sum), between);
    s.log_ratio += error;
  }
  const V excess =
      where(s.total == 0.0f, infinity(), s.excess + where(between < 0.0f, V{}, between));
  s.excess = where(s.target_total == 0.0f, V{}, excess);
  return s;
}

// A pair of -inf changes nothing, so it serves as padding. `halves` says that both rows are of a
// half type.
template <class V, int N>
AX_FN Divergence<V> step(Divergence<V> s, Batch<V, N> x, Batch<V, N> y, bool halves) {
  V top = s.top;
  V target_top = s.target_top;
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    top = at_least(x.at[i], top);
    target_top = at_least(y.at[i], target_top);
  }
  s = with_tops(s, top, target_top, halves);
  Batch<Share<V>, N + 1> shares;
  shares.at[0] = {s.total, s.target_total, s.log_ratio};
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    shares.at[i + 1] = share_of(x.at[i], y.at[i], top, target_top, s.scale, halves);
  }
  return join(s, shares);
}

template <class V>
AX_FN Divergence<V> merge(Divergence<V> a, Divergence<V> b) {
  const V top = at_least(a.top, b.top);
  const V target_top = at_least(a.target_top, b.target_top);
  a = with_tops(a, top, target_top, false);
  b = with_tops(b, top, target_top, false);
  a.excess += b.excess;
  return join(a, Batch<Share<V>, 2>{{{a.total, a.target_total, a.log_ratio},
                                     {b.total, b.target_total, b.log_ratio}}});
}

template <class V>
AX_FN RowStatistics<V> finish(Divergence<V> s) {
  const V divergence = where(s.total > 0.0f, s.excess / s.target_total, not_a_number());
  return {s.top, log(s.total), divergence, s.log_ratio, s.target_top, log(s.target_total)};
}

// The gradient of a logit x, or with `of_target` of its target y.
template <class V>
AX_FN V divergence_gradient(RowPull<V> pull, V x, V y, bool of_target, bool halves) {
  const RowStatistics<V> row = pull.row;
  const V q = mass(log_probability(y, row.target_top, row.target_log_total, pull.scale));
  const V u =
      fmadd(gap(x, y, difference(row.top, row.target_top, halves), halves), pull.scale, -row.extra);
  const V factor = pull.scale * pull.of_summary;
  if (of_target) return where(q == 0.0f, V{}, -factor * q * (u + row.summary));
  const V p = mass(log_probability(x, row.top, row.log_total, pull.scale));
  return factor * where(abs(u) < kSeriesReach, q * fmadd(u * u, exp_remainder(u), u), p - q);
}

// Any loss's gradient. `second` is the target or the weight of logit x; `keep` scaled that weight.
template <class V>
AX_FN V loss_gradient(Loss loss, RowPull<V> pull, V x, V second, bool of_second, V keep,
                      bool halves) {
  if (loss == Loss::divergence) return divergence_gradient(pull, x, second, of_second, halves);
  const V log_p = log_probability(x, pull.row.top, pull.row.log_total, pull.scale);
  return of_second ? -keep * pull.of_summary * log_p : softmax_gradient(loss, pull, log_p, second);
}

}  // namespace math
}  // namespace ax
