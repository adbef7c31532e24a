// The primitive behind every reduction. Nothing here checks its arguments: families/reduce/op.h
// does.
#pragma once

#include "families/map/primitive.h"
#include "math/reduction.h"

namespace ax {

// Axes counted back from the end (-1 is the last), ascending. So they stay right when vmap or
// broadcasting adds others in front.
using Axes = std::vector<int>;

// reduction(map(operands)).
struct ReduceSpec {
  Reduction reduction;
  Axes axes;
  bool keepdims;
  mx::Dtype dtype;
  Map map = Map::identity;
  double ddof = 0;

  // The results for one operand, or two that broadcast.
  [[nodiscard]] Arrays operator()(Arrays operands, mx::Stream stream) const;

  bool operator==(const ReduceSpec&) const = default;
};

}  // namespace ax
