// Calls a function on placeholders, and finds the graph that it made.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "core/decomposition.h"

namespace ax {

using Ids = std::unordered_set<uintptr_t>;

struct Traced {
  Arrays arguments;
  Arrays results;

  // What the function made, each after its inputs. Any other array was there before.
  Arrays nodes{};

  // The arguments, and the outputs of those nodes that depend on one.
  Ids dependent{};

  // For a Python number that MLX has rounded to a half type, the number in float32.
  std::unordered_map<uintptr_t, mx::array> unrounded{};
};

// It may call `function` again, with float32 in place of half types.
Traced trace(const Decomposition& function, const Arrays& like);

}  // namespace ax
