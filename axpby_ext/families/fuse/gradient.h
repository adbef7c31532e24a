// The derivatives of a formula are more steps of it, so they have derivatives too.
#pragma once

#include "families/fuse/plan_formula.h"

namespace ax {

// Empty for a derivative of 0.
using Derivatives = std::vector<std::optional<Formula::Value>>;

// Of the first `inputs` inputs, before any sum over what they were broadcast to; from those of the
// results.
Derivatives add_cotangents(Formula& formula, int inputs, const Derivatives& of_results,
                           Type domain);

// Of the results, from those of the first inputs.
Derivatives add_tangents(Formula& formula, const Derivatives& of_inputs, Type domain);

}  // namespace ax
