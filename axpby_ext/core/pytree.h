// Trees as mlx.utils has them: any nesting of dicts, lists and tuples, with arrays for leaves.
#pragma once

#include "core/arguments.h"
#include "core/leaves.h"

namespace ax::bindings {

// The leaves of `pytree`, in the order of those of `like`, whose structure it must have. Both must
// outlive the result, which finds the leaves' names in them.
Leaves flatten(const char* op, const char* argument, nb::handle pytree, const char* like_argument,
               nb::handle like);

inline Leaves flatten(const char* op, const char* argument, nb::handle pytree) {
  return flatten(op, argument, pytree, argument, pytree);
}

// A tree with the structure of `like`, and these leaves.
nb::object unflatten(nb::handle like, Arrays leaves);

}  // namespace ax::bindings
