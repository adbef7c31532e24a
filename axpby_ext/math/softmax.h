// The statistics of a softmax in one pass, and the gradients that follow from them. The top logit
// is subtracted before anything is scaled, so large logits lose nothing.
#pragma once

#include "math/exp.h"
#include "math/log.h"
#include "math/loss.h"
#include "math/reduce_sum.h"

namespace ax {
namespace math {

// The exponential of this is 0, in float64 too. It stands in for -inf, since 0 * inf is NaN.
AX_CONST float kVanished = -1000.0f;

// Above this log-probability a class is the likeliest, and p - 1 needs care.
AX_CONST float kLikely = -0.5f;

// exp(x * scale) for x <= 0. CUDA's is off by about 2 + |x * scale| ULPs, as the product itself is.
template <class V>
AX_FN V mass(V x, V scale) {
  return exp(x * scale);
}

#if defined(__CUDA_ARCH__)
template <>
AX_FN float mass<float>(float x, float scale) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * (scale * kLog2E)));
  return x;
}
#endif

template <class V>
AX_FN V mass(V x) {
  return mass(x, V{} + 1.0f);
}

template <class V>
AX_FN V bounded(V x) {
  return at_least(x, V{} + kVanished);
}

// x - y exactly. The difference of two halves is exact already, unless one dwarfs the other.
template <class V>
AX_FN Sum<V> difference(V x, V y, bool halves) {
  return {x - y, halves ? V{} : error_of_sum(x, -y, x - y)};
}

template <class V>
struct Fall {
  V d;  // (x - top) * scale, kept finite
  V mass;
};

// The mass gets back what rounding took from x - top, and on CUDA from d log2(e). A confident row's
// log-probability is such a mass, with all its error.
template <class V>
AX_FN Fall<V> fall(V x, V top, V scale, bool halves) {
  const Sum<V> below = difference(x, top, halves);
  const V d = bounded(below.high * scale);
  const V rough = mass(d);
  const V y = AX_PER_DIALECT(rough, fmadd(rough, fmadd(d * kLog2E, -kLn2, d), rough), rough);
  return {d, halves ? y : fmadd(y * scale, below.low, y)};
}

template <class V, int N>
struct Batch {
  V at[N];
};

template <class V>
struct RowStatistics {
  V top;
  V log_total;  // of exp((logit - top) * scale)
  V summary;
  V extra;  // the sum of the weights, or for a divergence log_total - target_log_total
  V target_top;
  V target_log_total;
};

// What logits are measured from: the top one, unless all so far are masked.
template <class V>
AX_FN V origin(V top) {
  return where(top == -infinity(), V{}, top);
}

template <class V>
AX_FN V log_probability(V x, V top, V log_total, V scale) {
  return fmadd(x - top, scale, -log_total);
}

// Between a log-probability and its pick, or their cotangents, either way. A loss of 0 is never -0.
template <class V>
AX_FN V as_picked(V x, bool negated) {
  return negated ? V{} - x : x;
}

// With d = (logit - top) * scale. One top logit is left out of the sums, so that a confident row's
// log-probability and entropy keep their relative accuracy. No sum mixes signs.
template <class V, bool kWeighted>
struct Softmax {
  V top;
  V rest;    // the sum of exp(d)
  V moment;  // the sum of exp(d) * d, or if weighted, of weight * (logit - top)
  V weight;
  V scale;
};

template <class V, bool kWeighted>
AX_FN Softmax<V, kWeighted> start(Softmax<V, kWeighted>, V scale) {
  return {V{} - infinity(), V{}, V{}, V{}, scale};
}

template <class V, bool kWeighted>
AX_FN Softmax<V, kWeighted> with_top(Softmax<V, kWeighted> s, V top) {
  const Fall<V> f = fall(s.top, origin(top), s.scale, false);
  const V moment = kWeighted ? fmadd(s.weight, origin(s.top) - origin(top), s.moment)
                             : f.mass * fmadd(s.rest, f.d, s.moment);
  return {top, s.rest * f.mass, moment, s.weight, s.scale};
}

template <class V, bool kWeighted, int N>
AX_FN Softmax<V, kWeighted> with_others(Softmax<V, kWeighted> s, Batch<V, N> others, bool halves) {
  V rest = V{};
  V moment = V{};
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    const Fall<V> f = fall(others.at[i], origin(s.top), s.scale, halves);
    rest += f.mass;
    if (!kWeighted) moment = fmadd(f.mass, f.d, moment);
  }
  return {s.top, s.rest + rest, s.moment + moment, s.weight, s.scale};
}

// A logit of -inf with weight 0 changes nothing, so it serves as padding. `halves` says that the
// logits are of a half type.
template <class V, bool kWeighted, int N>
AX_FN Softmax<V, kWeighted> step(Softmax<V, kWeighted> s, Batch<V, N> x, Batch<V, N> weights,
                                 bool halves) {
  V top = s.top;
  Batch<V, N> others;
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    others.at[i] = at_most(x.at[i], top);
    top = at_least(x.at[i], top);
  }
  s = with_others(with_top(s, top), others, halves);
  if (!kWeighted) return s;
  V weight = V{};
  V moment = V{};
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    weight += weights.at[i];
    moment =
        where(weights.at[i] == 0.0f, moment, fmadd(weights.at[i], x.at[i] - origin(top), moment));
  }
  return {top, s.rest, s.moment + moment, s.weight + weight, s.scale};
}

// The order of a and b makes no difference.
template <class V, bool kWeighted>
AX_FN Softmax<V, kWeighted> merge(Softmax<V, kWeighted> a, Softmax<V, kWeighted> b) {
  const V top = at_least(a.top, b.top);
  const Batch<V, 1> other = {{at_most(a.top, b.top)}};
  a = with_top(a, top);
  b = with_top(b, top);
  return with_others(Softmax<V, kWeighted>{top, a.rest + b.rest, a.moment + b.moment,
                                           a.weight + b.weight, a.scale},
                     other, false);
}

// A row with no finite top has no softmax.
template <class V, bool kWeighted>
AX_FN RowStatistics<V> finish(Softmax<V, kWeighted> s) {
  const V log_total = where(abs(s.top) < infinity(), log1p(s.rest), not_a_number());
  const V summary =
      kWeighted ? fmadd(s.weight, log_total, -s.moment) : log_total - s.moment / (1.0f + s.rest);
  return {s.top, log_total, summary, s.weight, V{}, V{}};
}

// All that the gradient of a logit needs to know about its row.
template <class V>
struct RowPull {
  RowStatistics<V> row;
  V of_summary;  // its cotangent
  V of_picks;    // the sum of their cotangents
  V scale;
};

// Such a row's gradient is 0 whatever its logits are: it may be padding, all masked or all NaN.
template <class V>
AX_FN auto is_silent(RowPull<V> pull) {
  return pull.of_summary == 0.0f && pull.of_picks == 0.0f;
}

// The gradient of a logit that was not picked, from its log-probability and its weight.
template <class V>
AX_FN V softmax_gradient(Loss loss, RowPull<V> pull, V log_p, V weight) {
  const V p = mass(log_p);
  if (loss == Loss::entropy) {
    const V surprise = p * (bounded(log_p) + pull.row.summary);
    return fmadd(surprise, -pull.scale * pull.of_summary, p * (-pull.scale * pull.of_picks));
  }
  const V total = pull.row.extra;
  const V excess = where(log_p > kLikely, fmadd(total, expm1(-pull.row.log_total), total - weight),
                         fmadd(total, p, -weight));
  return fmadd(pull.of_summary, excess, -pull.of_picks * p);
}

// The same for a picked one. `own` is the sum of the cotangents of the picks that chose it.
template <class V>
AX_FN V picked_gradient(Loss loss, RowPull<V> pull, V log_p, V weight, V own) {
  const auto silent = is_silent(pull);
  const auto likely = log_p > kLikely;
  const V pulled = where(likely, fmadd(-pull.of_picks, expm1(log_p), own - pull.of_picks), own);
  pull.of_picks = where(likely, V{}, pull.of_picks);
  return where(silent, pull.scale * own,
               fmadd(pull.scale, pulled, softmax_gradient(loss, pull, log_p, weight)));
}

}  // namespace math
}  // namespace ax
