// The plan of an elementwise op: the output's layout, and the loop that fills it.
#pragma once

#include "layout/dims.h"

namespace ax {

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

// Whether `a` has this shape and covers a block of memory with no gaps or repeats, in any order.
bool fills(const mx::array& a, const mx::Shape& shape);

// Dense strides for the output: those of the inputs if they agree, so that a transposed input
// needs no transposing, and otherwise row-major.
mx::Strides output_strides(const mx::Shape& shape, const Slots& arrays);

// Whether `a` has the given shape and strides, axes of length 1 aside.
bool has_layout(const mx::array& a, const mx::Shape& shape, const mx::Strides& strides);

// Chooses the loop, once the output has its strides.
void plan_loop(MapJob& job);

// Whether an operand's memory runs along the tile's second dimension, across the output's rows.
bool is_transposed(const MapJob& job, int slot);

}  // namespace ax
