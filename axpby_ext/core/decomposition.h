// The transforms of a primitive by way of its decomposition: a function of its inputs, made of
// other ops, that gives the same outputs.
#pragma once

#include <functional>

#include "core/primitive.h"

namespace ax {

using Decomposition = std::function<Arrays(const Arrays&)>;

Arrays vjp_through(const Decomposition& function, const Arrays& primals,
                   const Cotangents& cotangents, const std::vector<int>& argnums);

Arrays jvp_through(const Decomposition& function, const Arrays& primals, const Arrays& tangents,
                   const std::vector<int>& argnums);

}  // namespace ax
