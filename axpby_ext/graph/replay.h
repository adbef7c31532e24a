// A function that is traced once and then copied onto other inputs of the same shapes. A copy costs
// its own nodes alone, whereas mx::vjp walks the whole graph behind its arguments at each call.
#pragma once

#include <unordered_map>

#include "core/decomposition.h"

namespace ax {

class Replay {
 public:
  // Only the shapes and types of `like` matter.
  Replay(const Decomposition& function, const Arrays& like);

  // The outputs, through which no derivative may be taken. What depends only on inputs that are the
  // same arrays as in the last call is shared with that call.
  Arrays on(const Arrays& inputs);

  // Whether any array that it makes has this type.
  [[nodiscard]] bool makes(mx::Dtype dtype) const;

 private:
  Arrays placeholders_;
  Arrays outputs_;
  Arrays nodes_;
  std::unordered_map<uintptr_t, mx::array> copies_;  // by the id of the traced array
};

}  // namespace ax
