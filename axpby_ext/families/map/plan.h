// The plan of an elementwise op: the outputs' layout, and the loop that fills them.
#pragma once

#include "core/limits.h"
#include "core/strides.h"
#include "families/map/program.h"

namespace ax {

// A transposed input is read in tiles if both of the tile's axes are at least this long.
AX_LIMIT(min_tile_side, 16)

struct MapJob {
  Program program;
  Type domain;  // the type that inputs are converted to and the steps compute in
  std::array<const mx::array*, kMaxInputs> inputs{};
  std::array<const mx::array*, kMaxOutputs> outputs{};  // of one shape and layout
  std::vector<mx::array> copies{};                      // that some of `inputs` point to

  // Set by plan_loop.
  Dims dims{};          // in the order of the outputs' memory
  size_t tile_dim = 0;  // if not 0, the loop goes in tiles over dims[0] and this dimension
  std::array<int, kMaxInputs> slots{};     // of the walk, which inputs that lie alike may share
  int64_t period = 0;                      // of positions, unless they never start again
  std::array<bool, kMaxInputs> uniform{};  // whether an input stays on one element
};

// Chooses the loop, once the outputs have their strides. If the inputs lie in more ways than a walk
// has slots, it only returns one that has none. That cannot happen to kMaxOperands of them.
std::optional<int> plan_loop(MapJob& job);

// Whether an input's memory runs along the tile's second dimension, across the outputs' rows.
bool is_transposed(const MapJob& job, int input);

}  // namespace ax
