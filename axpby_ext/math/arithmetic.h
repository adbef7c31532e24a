// The steps that derivatives are written in.
#pragma once

#include "math/common.h"

namespace ax {
namespace math {

// 1 or 0, in the type of the second argument.
template <class Condition, class V>
AX_FN V truth(Condition condition, V) {
  return where(condition, V{} + 1.0f, V{});
}

// 0 if either factor is, even if the other is infinite or NaN.
template <class V>
AX_FN V absorbing_product(V a, V b) {
  return where(a == 0.0f || b == 0.0f, V{}, a * b);
}

// Whether b is such a factor.
template <class V>
AX_FN V is_absorbed(V a, V b) {
  return truth(a == 0.0f && !(abs(b) < infinity()), a);
}

}  // namespace math
}  // namespace ax
