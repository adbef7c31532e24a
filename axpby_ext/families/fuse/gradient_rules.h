// The derivative of each step.
#pragma once

#include <map>

#include "families/fuse/plan_formula.h"

namespace ax {

// Adds steps to a formula, each only once.
class Rules {
 public:
  using Value = Formula::Value;

  Rules(Formula& formula, Type domain) : formula_(formula), domain_(domain) {}

  Value step(Map function, const std::vector<Value>& operands);

  // For numbers that are part of a rule. The user's are not merged, or their values would decide
  // which kernel runs.
  Value constant(double x);

  // The change of a node when the operand at `place` moves by t, which is also the operand's
  // cotangent if t is the node's. Empty if it is 0.
  std::optional<Value> along(Value node, int place, Value t);

  // If a node takes one operand or another: where it takes this one, to which alone `along`
  // applies.
  std::optional<Value> branch(Value node, int place);

 private:
  std::optional<Value> curvature(Map function, const Formula::Node& node);

  Formula& formula_;
  Type domain_;
  std::map<Formula::Node, Value> made_;
};

}  // namespace ax
