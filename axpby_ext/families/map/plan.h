// The plan of an elementwise op: the output's layout, and the loop that fills it.
#pragma once

#include "core/limits.h"
#include "core/strides.h"
#include "math/maps.h"

namespace ax {

// A transposed input is read in tiles if both of the tile's axes are at least this long.
AX_LIMIT(min_tile_side, 16)

struct MapJob {
  Map map;
  Type domain;  // the type that operands are converted to and the function computes in
  int arity;
  Slots arrays;                                // null where an operand is a number
  std::array<double, kMaxOperands> numbers{};  // the values of those operands

  // Set by plan_loop.
  Dims dims{};          // in the order of the output's memory
  size_t tile_dim = 0;  // if not 0, the loop goes in tiles over dims[0] and this dimension
};

// Chooses the loop, once the output has its strides.
void plan_loop(MapJob& job);

// Whether an operand's memory runs along the tile's second dimension, across the output's rows.
bool is_transposed(const MapJob& job, int slot);

}  // namespace ax
