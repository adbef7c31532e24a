// The arrays of a nested argument.
#pragma once

#include <functional>
#include <string>

#include "core/primitive.h"

namespace ax {

struct Leaves {
  Arrays arrays;
  std::function<std::string(size_t)> name;  // of a leaf, for messages
};

}  // namespace ax
