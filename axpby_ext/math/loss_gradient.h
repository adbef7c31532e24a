// The backward pass of any loss, for one class.
#pragma once

#include "math/jensen_shannon.h"

namespace ax {
namespace math {

// `second` is the target or the weight of logit x; `keep` scaled that weight.
template <class V>
AX_FN V loss_gradient(Loss loss, RowCoefficients<V> coefs, V x, V second, bool of_second, V keep,
                      bool halves) {
  if (loss == Loss::divergence) return divergence_gradient(coefs, x, second, of_second, halves);
  if (loss == Loss::jensen_shannon) return jensen_shannon_gradient(coefs, x, second, of_second);
  const V log_p = log_probability(x, coefs.row.max, coefs.row.log_sum_exp, coefs.scale);
  return of_second ? -keep * coefs.dsummary * log_p : softmax_gradient(loss, coefs, log_p, second);
}

}  // namespace math
}  // namespace ax
