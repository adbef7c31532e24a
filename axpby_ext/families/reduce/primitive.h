// The primitive behind every reduction. Nothing here checks its arguments: families/reduce/op.h
// does.
#pragma once

#include "core/axes.h"
#include "math/maps.h"
#include "math/reduction.h"

namespace ax {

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

  // For a primitive's `evaluate`. The operands are broadcast to `shape`.
  void evaluate(std::span<const mx::array> operands, const mx::Shape& shape, Arrays& results,
                const Backend& backend) const;

  bool operator==(const ReduceSpec&) const = default;
};

}  // namespace ax
