// Shapeless compilation runs one graph on many shapes. mx::broadcast_to and mx::zeros_like would
// keep the first that they saw.
#pragma once

#include "core/dims.h"
#include "core/internals/graph.h"
#include "mlx/stream.h"

namespace ax {

// `a`, broadcast with the shape that `like` has when the graph runs. No gradient reaches `like`.
mx::array broadcast_like(const mx::array& a, const mx::array& like, mx::Stream stream);

// Zeros in the shape of `like` that take no memory. Scattering into them takes one pass.
mx::array zeros_view(const mx::array& like, mx::Dtype dtype, mx::Stream stream);

inline mx::array zeros_view(const mx::array& like, mx::Stream stream) {
  return zeros_view(like, like.dtype(), stream);
}

using internals::has_fixed_shape;

}  // namespace ax
