// Finds the LM head in a lazy graph, so that it can be run on a chunk of rows at a time. The head
// is all that lies between the logits and the matmuls that they come from, if that treats each row
// alone.
#pragma once

#include <functional>
#include <span>

#include "core/primitive.h"

namespace ax {

struct Head {
  Arrays inputs;

  // For each input, how many first axes count the rows, in the logits' order. It is 0 for one that
  // all rows share, such as a weight.
  std::vector<int> row_axes;

  // Some rows of the logits, as a matrix, from the shared inputs and matrices of those rows of the
  // others. It holds no array. It is empty if the logits are the one input.
  std::function<mx::array(std::span<const mx::array>)> replay = nullptr;

  // What keeps the head from being chunked, such as the name of an op. The logits are then the one
  // input.
  std::optional<std::string> blocker{};
};

// For logits that have the classes last.
Head find_head(const mx::array& logits, mx::Stream stream);

}  // namespace ax
