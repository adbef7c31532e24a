// How MLX traces and evaluates a graph.
#pragma once

#include <vector>

#include "mlx/array.h"
#include "mlx/stream.h"

namespace mx = mlx::core;

namespace ax::internals {

// Whether the graph being built will only ever see the shape that `a` has now. MLX does not export
// its test for shapeless tracing, but it counts elements at once wherever it can.
// A change shows as: the tests of shapeless compilation failing.
bool has_fixed_shape(const mx::array& a, mx::Stream stream);

// Evaluates the arrays, or returns false if mx.compile or mx.vmap traces them. Only the wording of
// MLX's error tells that apart from other failures.
// A change shows as: the tests of mode="raise" in test_gather_arguments.py failing.
bool try_eval(std::vector<mx::array> arrays);

// Each output of a primitive holds all its inputs, so with several outputs no input would ever look
// donatable. While this lives, only the output that MLX is evaluating holds them.
// A change shows as: the tests of peak memory in test_tree.py failing.
class SoleHolder {
 public:
  SoleHolder(const std::vector<mx::array>& inputs, std::vector<mx::array>& outputs);
  SoleHolder(const SoleHolder&) = delete;
  SoleHolder& operator=(const SoleHolder&) = delete;
  ~SoleHolder();

 private:
  const std::vector<mx::array>& inputs_;
  std::vector<mx::array>& outputs_;
};

}  // namespace ax::internals
