// Reductions over any axes, with an elementwise function fused in.
#pragma once

#include "core/primitive.h"
#include "math/maps.h"
#include "math/reduction.h"

namespace ax {

// What every reduction is asked.
struct ReduceOptions {
  std::optional<std::vector<int64_t>> axes{};  // all of them if there is no list
  bool keepdims = false;
  std::optional<mx::Dtype> dtype{};  // of the result, if not MLX's
  Map map = Map::identity;           // one that `unary` takes
  int64_t ddof = 0;
};

const char* name_of(Reduction reduction);

constexpr bool is_extreme(Reduction reduction) {
  return reduction == Reduction::min || reduction == Reduction::max;
}

// One result, or two for Reduction::moments.
Arrays reduce(Reduction reduction, const mx::array& a, const ReduceOptions& options,
              mx::Stream stream);

// The sum of conj(a) * b, broadcast. `promoted` is the type of their product.
mx::array vecdot(const mx::array& a, const mx::array& b, mx::Dtype promoted,
                 const ReduceOptions& options, mx::Stream stream);

}  // namespace ax
