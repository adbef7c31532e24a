// The primitive behind every reduction. Nothing here checks its arguments: reductions.h does.
#pragma once

#include "core/axes.h"
#include "families/map/program.h"
#include "math/reduction.h"

namespace ax {

// How a reduction's terms come from its operands: see ReduceJob.
struct Terms {
  Program program;
  Type domain;
  Type accumulator;
};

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

  // Of the results, for terms of this shape.
  [[nodiscard]] std::vector<mx::Shape> shapes_for(const mx::Shape& terms) const;

  // For a primitive's `evaluate`. The operands are broadcast to `shape`.
  void evaluate(std::span<const mx::array> operands, const mx::Shape& shape, Arrays& results,
                const Backend& backend) const;

  // The same with `terms` in place of `map`.
  void evaluate(const Terms& terms, std::span<const mx::array> operands, const mx::Shape& shape,
                Arrays& results, const Backend& backend) const;

  bool operator==(const ReduceSpec&) const = default;
};

// Null unless one of our reductions makes `a`.
const ReduceSpec* spec_of(const mx::array& a);

}  // namespace ax
