// The derivative of every elementwise function. Those of a formula are more steps of it, so they
// have derivatives too.
#pragma once

#include "families/arithmetic/formula.h"

namespace ax {

// Empty for a derivative of 0.
using Derivatives = std::vector<std::optional<Formula::Value>>;

// Reverse mode: from the results' cotangents, those of the first `inputs` inputs, before any sum
// over the axes that they were broadcast along.
Derivatives add_cotangents(Formula& formula, int inputs, const Derivatives& of_results,
                           Type domain);

// Forward mode: from the tangents of the first inputs, those of the results.
Derivatives add_tangents(Formula& formula, const Derivatives& of_inputs, Type domain);

}  // namespace ax
