// The unary functions, as arguments of other ops.
#pragma once

#include "bindings/arguments.h"

namespace ax::bindings {

// The map of one of the module's unary functions. Anything else is a TypeError that lists them.
Map unary_map(const Arguments& in, const char* argument, nb::handle callable);

}  // namespace ax::bindings
