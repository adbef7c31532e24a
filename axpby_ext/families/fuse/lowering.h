// The steps that do what a node of a graph does.
#pragma once

#include "core/primitive.h"
#include "families/arithmetic/formula.h"

namespace ax {

// Whether a program can hold every value of the type.
bool is_computable(mx::Dtype dtype);

// The value of `node`, from those of its inputs. Empty unless it is an elementwise function that
// programs have.
std::optional<Formula::Value> add_steps(Formula& formula, const mx::array& node,
                                        const std::vector<Formula::Value>& inputs);

// For one of our maps, with its operands.
std::optional<Formula::Value> add_map(Formula& formula, Map map,
                                      const std::vector<Formula::Value>& operands);

// Rounds `value` if `node` has asked for a narrower type than that of its inputs.
Formula::Value round_if_cast(Formula& formula, const mx::array& node, Formula::Value value);

}  // namespace ax
