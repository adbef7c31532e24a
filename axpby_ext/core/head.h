// Cutting a model's head out of a lazy graph, so that it can be run on a few rows at a time. A head
// is all that lies between the logits and the products with a weight that they come from, if that
// treats each row alone.
#pragma once

#include <functional>
#include <span>

#include "core/primitive.h"

namespace ax {

// Its message names the operation in the way.
struct CannotCut : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

struct Head {
  Arrays inputs;

  // For each input, how many first axes count the rows, in the logits' order. It is 0 for one that
  // all rows share, such as a weight.
  std::vector<int> row_axes;

  // Some rows of the logits, as a matrix, from the shared inputs and matrices of those rows of the
  // others. It holds no array. It is empty if the logits are the one input.
  std::function<mx::array(std::span<const mx::array>)> replay = nullptr;
};

// For logits that are not empty, have the classes last, and will keep their shape.
Head cut_head(const mx::array& logits, mx::Stream stream);

// The logits as they are.
Head uncut(const mx::array& logits, mx::Stream stream);

}  // namespace ax
