// The statistics of a softmax in one pass (online softmax), and the gradients that follow from
// them. The largest logit is subtracted before anything is scaled, so large logits lose nothing.
#pragma once

#include "math/exp.h"
#include "math/log.h"
#include "math/loss.h"
#include "math/reduce_sum.h"

namespace ax {
namespace math {

// The exponential of this is 0, in float64 too. It stands in for -inf, since 0 * inf is NaN.
AX_CONST float kLowestLogit = -1000.0f;

// Above this log-probability a class is the likeliest, and p - 1 needs care.
AX_CONST float kLikely = -0.5f;

// 1 / temperature, kept from 0 and from infinity in float32. NaN unless the temperature is positive
// and finite.
template <class T>
AX_FN T scale_of(T temperature) {
  if (!(temperature > 0 && temperature < infinity())) return not_a_number();
  const T scale = 1 / temperature;
  return scale < 1e-37f ? T(1e-37f) : scale > 1e38f ? T(1e38f) : scale;
}

// exp(x * scale) for x <= 0. CUDA's is off by about 2 + |x * scale| ULPs, as the product itself is.
template <class V>
AX_FN V scaled_exp(V x, V scale) {
  return exp(x * scale);
}

#if defined(__CUDA_ARCH__)
template <>
AX_FN float scaled_exp<float>(float x, float scale) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * (scale * kLog2E)));
  return x;
}
#elif defined(__METAL_VERSION__)
// Metal allows its own exp2 4 ULPs, which is too much for a sum over few classes. This is exp
// without the steps for overflow and for subnormals: the scale is 0 at the bound.
AX_FN float scaled_exp(float x, float scale) {
  const RangeReduction<float> o = reduce_range(at_least(x * scale, -88.0f));
  const float s = power_of_two(o.rounded, 0);
  return fmadd(s, expm1_reduced(o.r), s);
}
#endif

template <class V>
AX_FN V scaled_exp(V x) {
  return scaled_exp(x, V{} + 1.0f);
}

// For a gradient, where the rounding of log_p already costs more than any GPU's exp2 does. The
// error of Metal's fast one may grow by 2 ULPs for each unit of its argument, so this is the other.
template <class V>
AX_FN V probability(V log_p) {
  return AX_PER_DIALECT(metal::precise::exp2(log_p * kLog2E), scaled_exp(log_p), scaled_exp(log_p));
}

template <class V>
AX_FN V bounded(V x) {
  return at_least(x, V{} + kLowestLogit);
}

// x - y exactly. The difference of two halves is exact already, unless one dwarfs the other.
template <class V>
AX_FN Sum<V> difference(V x, V y, bool halves) {
  return {x - y, halves ? V{} : error_of_sum(x, -y, x - y)};
}

template <class V>
struct ShiftedLogit {
  V value;  // (x - max) * scale, kept finite
  V exp;
};

// The exponential gets back what rounding took from x - max, and on CUDA from its product with
// log2(e). A confident row's log-probability is such an exponential, with all its error.
template <class V>
AX_FN ShiftedLogit<V> shift_logit(V x, V max, V scale, bool halves) {
  const Sum<V> below = difference(x, max, halves);
  const V d = bounded(below.high * scale);
  const V rough = scaled_exp(d);
  const V y = AX_PER_DIALECT(rough, fmadd(rough, fmadd(d * kLog2E, -kLn2, d), rough), rough);
  return {d, halves ? y : fmadd(y * scale, below.low, y)};
}

template <class V>
struct RowStatistics {
  V max;
  V log_sum_exp;  // of exp((logit - max) * scale)
  V summary;
  V extra;  // the sum of the weights, or for a divergence log_sum_exp - target_log_sum_exp
  V target_max;
  V target_log_sum_exp;
  V kl;  // from the mixture of a Jensen-Shannon divergence
  V target_kl;
};

// What logits are measured from: the largest, unless all so far are masked.
template <class V>
AX_FN V origin(V max) {
  return where(max == -infinity(), V{}, max);
}

template <class V>
AX_FN V log_probability(V x, V max, V log_sum_exp, V scale) {
  return fmadd(x - max, scale, -log_sum_exp);
}

// Between a log-probability and its pick, or their cotangents, either way. A loss of 0 is never -0.
template <class V>
AX_FN V as_picked(V x, bool negated) {
  return negated ? V{} - x : x;
}

// With d = (logit - max) * scale. One largest logit is left out of the sums, so that a confident
// row's log-probability and entropy keep their relative accuracy. No sum mixes signs.
template <class V, bool kWeighted>
struct Softmax {
  V max;
  V sum_exp;  // the sum of exp(d)
  V moment;   // the sum of exp(d) * d, or if weighted, of weight * (logit - max)
  V weight;
  V scale;
};

template <class V, bool kWeighted>
AX_FN Softmax<V, kWeighted> start(Softmax<V, kWeighted>, V scale) {
  return {V{} - infinity(), V{}, V{}, V{}, scale};
}

template <class V, bool kWeighted>
AX_FN Softmax<V, kWeighted> with_max(Softmax<V, kWeighted> s, V max) {
  const ShiftedLogit<V> f = shift_logit(s.max, origin(max), s.scale, false);
  const V moment = kWeighted ? fmadd(s.weight, origin(s.max) - origin(max), s.moment)
                             : f.exp * fmadd(s.sum_exp, f.value, s.moment);
  return {max, s.sum_exp * f.exp, moment, s.weight, s.scale};
}

template <class V, bool kWeighted, int N>
AX_FN Softmax<V, kWeighted> with_others(Softmax<V, kWeighted> s, Batch<V, N> others, bool halves) {
  V sum_exp = V{};
  V moment = V{};
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    const ShiftedLogit<V> f = shift_logit(others.at[i], origin(s.max), s.scale, halves);
    sum_exp += f.exp;
    if (!kWeighted) moment = fmadd(f.exp, f.value, moment);
  }
  return {s.max, s.sum_exp + sum_exp, s.moment + moment, s.weight, s.scale};
}

// A logit of -inf with weight 0 changes nothing, so it serves as padding. `halves` says that the
// logits are of a half type.
template <class V, bool kWeighted, int N>
AX_FN Softmax<V, kWeighted> step(Softmax<V, kWeighted> s, Batch<V, N> x, Batch<V, N> weights,
                                 bool halves) {
  V max = s.max;
  Batch<V, N> others;
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    others.at[i] = at_most(x.at[i], max);
    max = at_least(x.at[i], max);
  }
  s = with_others(with_max(s, max), others, halves);
  if (!kWeighted) return s;
  V weight = V{};
  V moment = V{};
  AX_UNROLL
  for (int i = 0; i < N; ++i) {
    weight += weights.at[i];
    moment =
        where(weights.at[i] == 0.0f, moment, fmadd(weights.at[i], x.at[i] - origin(max), moment));
  }
  return {max, s.sum_exp, s.moment + moment, s.weight + weight, s.scale};
}

// The order of a and b makes no difference.
template <class V, bool kWeighted>
AX_FN Softmax<V, kWeighted> merge(Softmax<V, kWeighted> a, Softmax<V, kWeighted> b) {
  const V max = at_least(a.max, b.max);
  const Batch<V, 1> other = {{at_most(a.max, b.max)}};
  a = with_max(a, max);
  b = with_max(b, max);
  return with_others(Softmax<V, kWeighted>{max, a.sum_exp + b.sum_exp, a.moment + b.moment,
                                           a.weight + b.weight, a.scale},
                     other, false);
}

// A row with no finite max has no softmax.
template <class V, bool kWeighted>
AX_FN RowStatistics<V> finish(Softmax<V, kWeighted> s) {
  const V log_sum_exp = where(abs(s.max) < infinity(), log1p(s.sum_exp), not_a_number());
  const V summary = kWeighted ? fmadd(s.weight, log_sum_exp, -s.moment)
                              : log_sum_exp - s.moment / (1.0f + s.sum_exp);
  return {s.max, log_sum_exp, summary, s.weight, V{}, V{}, V{}, V{}};
}

// Of the two softmaxes in a mixture. Both are kept, since 1 less the one would round the other.
template <class V>
struct Shares {
  V own;
  V target;
};

// All that the gradient of a logit needs to know about its row.
template <class V>
struct RowCoefficients {
  RowStatistics<V> row;
  V dsummary;  // its cotangent
  V dpicks;    // the sum of their cotangents
  V scale;
  Shares<V> shares;
};

// Such a row's gradient is 0 whatever its logits are: it may be padding, all masked or all NaN.
template <class V>
AX_FN auto has_no_cotangent(RowCoefficients<V> coefs) {
  return coefs.dsummary == 0.0f && coefs.dpicks == 0.0f;
}

// The gradient of a logit that was not picked, from its log-probability and its weight.
template <class V>
AX_FN V softmax_gradient(Loss loss, RowCoefficients<V> coefs, V log_p, V weight) {
  const V p = probability(log_p);
  if (loss == Loss::entropy) {
    const V surprise = p * (bounded(log_p) + coefs.row.summary);
    return fmadd(surprise, -coefs.scale * coefs.dsummary, p * (-coefs.scale * coefs.dpicks));
  }
  const V weight_sum = coefs.row.extra;
  const V excess =
      where(log_p > kLikely, fmadd(weight_sum, expm1(-coefs.row.log_sum_exp), weight_sum - weight),
            fmadd(weight_sum, p, -weight));
  return fmadd(coefs.dsummary, excess, -coefs.dpicks * p);
}

// The same for a picked one. `own` is the sum of the cotangents of the picks that chose it.
template <class V>
AX_FN V picked_gradient(Loss loss, RowCoefficients<V> coefs, V log_p, V weight, V own) {
  const auto silent = has_no_cotangent(coefs);
  const auto likely = log_p > kLikely;
  const V from_picks = where(likely, fmadd(-coefs.dpicks, expm1(log_p), own - coefs.dpicks), own);
  coefs.dpicks = where(likely, V{}, coefs.dpicks);
  return where(silent, coefs.scale * own,
               fmadd(coefs.scale, from_picks, softmax_gradient(loss, coefs, log_p, weight)));
}

}  // namespace math
}  // namespace ax
