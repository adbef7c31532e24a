// Trees as mlx.utils has them: any nesting of dicts, lists and tuples, with arrays for leaves.
#pragma once

#include "bindings/arguments.h"
#include "ops/tree.h"

namespace ax::bindings {

// The leaves of `tree`, in the order of those of `like`, whose structure it must have. Both must
// outlive the result, which finds the leaves' names in them.
Leaves flatten(const char* op, const char* argument, nb::handle tree, const char* like_argument,
               nb::handle like);

inline Leaves flatten(const char* op, const char* argument, nb::handle tree) {
  return flatten(op, argument, tree, argument, tree);
}

// A tree with the structure of `like`, and these leaves.
nb::object unflatten(nb::handle like, Arrays leaves);

}  // namespace ax::bindings
