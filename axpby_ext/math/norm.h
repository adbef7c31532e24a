// RMS norm and layer norm of a row, forward and backward. Layer norm has the corrected two-pass
// variance: deviations are taken from a rounded mean, and their own mean is what that lost. So a
// large mean costs no accuracy. The backward pass needs nothing from the forward one.
#pragma once

#include "math/common.h"

namespace ax {

enum class Norm : uint32_t { none, rms, layer };

namespace math {

// Over a row. d is an element less the shift, and dnorm the cotangent times the weight.
template <class V>
struct NormSums {
  V square;     // of d
  V deviation;  // d, for layer norm
  V dot;        // dnorm * d
  V dnorm;      // for layer norm
};

template <class V>
AX_FN NormSums<V> merge(NormSums<V> a, NormSums<V> b) {
  return {a.square + b.square, a.deviation + b.deviation, a.dot + b.dot, a.dnorm + b.dnorm};
}

// `shift` is near the row's mean. RMS norm has none.
template <class V, class S>
AX_FN NormSums<V> add_element(Norm norm, NormSums<V> s, V x, S shift, V dnorm) {
  const bool centres = norm == Norm::layer;
  const V d = centres ? x - shift : x;
  return {fmadd(d, d, s.square), centres ? s.deviation + d : s.deviation, fmadd(dnorm, d, s.dot),
          centres ? s.dnorm + dnorm : s.dnorm};
}

template <class S>
struct NormRow {
  S shift;
  S correction;  // the mean less the shift
  S rstd;
  S mean_dnorm;
  S projection;  // the mean of dnorm times the normalized element
};

// `share` is 1 over the row's length.
template <class S>
AX_FN NormRow<S> norm_row(Norm norm, NormSums<S> s, S shift, S share, S eps) {
  const bool centres = norm == Norm::layer;
  const S correction = s.deviation * share;
  const S variance = centres ? fmadd(-correction, correction, s.square * share) : s.square * share;
  const S rstd = 1.0f / sqrt(where(variance < 0.0f, 0.0f, variance) + eps);
  const S dot = centres ? fmadd(-correction, s.dnorm, s.dot) : s.dot;
  return {shift, correction, rstd, s.dnorm * share, dot * share * rstd};
}

template <class V, class S>
AX_FN V normalized(Norm norm, NormRow<S> row, V x) {
  return (norm == Norm::layer ? (x - row.shift) - row.correction : x) * row.rstd;
}

template <class V, class S>
AX_FN V norm_gradient(Norm norm, NormRow<S> row, V normalized, V dnorm) {
  const V centred = norm == Norm::layer ? dnorm - row.mean_dnorm : dnorm;
  return fmadd(normalized, -row.projection, centred) * row.rstd;
}

}  // namespace math
}  // namespace ax
