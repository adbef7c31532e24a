// The unary functions in Python, on their own and as arguments of other ops.
#pragma once

#include "core/arguments.h"
#include "math/maps.h"

namespace ax::bindings {

void bind_unary(nb::module_& m);

// The map of one of the module's unary functions. Empty for anything else.
std::optional<Map> unary_map(nb::handle callable);

}  // namespace ax::bindings
