// The primitive behind op.h.
#pragma once

#include "core/primitive.h"
#include "families/layer/plan.h"

namespace ax {

using LayerArrays = ArraysByRole<Part>;

struct LayerSpec {
  const char* op;
  NormSettings norm{};
  RopeSettings rope{};
  size_t batch = 0;  // the first axes, which vmap added. Every array has them, and there broadcasts

  // The floats must have the types that plan.h gives them.
  [[nodiscard]] mx::array operator()(const LayerArrays& inputs, mx::Stream stream) const;
};

// A forward pass that has yet to run.
struct LazyLayer {
  LayerSpec spec;
  LayerArrays inputs;
};

std::optional<LazyLayer> lazy_layer(const mx::array& a, mx::Stream stream);

}  // namespace ax
