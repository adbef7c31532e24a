// The primitives behind families/tree/op.h. Nothing here checks its arguments.
#pragma once

#include "core/primitive.h"
#include "families/map/program.h"

namespace ax {

// What is done to each leaf: a primitive that is one program.
struct Leafwise {
  std::shared_ptr<Primitive> primitive;
  Program program;
  Type domain;
  std::vector<mx::Dtype> dtypes;
  size_t own;     // how many of its inputs, the first ones, are the leaf's
  Arrays shared;  // the others
};

// From the own inputs of each leaf in turn, the outputs of each in turn.
Arrays map_leaves(const Leafwise& each, const Arrays& inputs);

// float32, or float64 if a leaf is.
mx::array norm_of_leaves(const Arrays& leaves, mx::Stream stream);

}  // namespace ax
