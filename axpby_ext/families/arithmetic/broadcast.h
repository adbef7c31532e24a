// Broadcasting to another array's shape, and its transpose, summing to it. Both follow the shape
// that the array has when the graph runs: under shapeless compilation, MLX's own would keep the
// first that they saw. No gradient reaches an array that lends only its shape.
#pragma once

#include "core/axes.h"
#include "core/operand.h"

namespace ax {

using internals::has_fixed_shape;

// The axes of `shape` after its first `batch` that a sum to the shape of `like` goes over.
Axes summed_axes(const mx::Shape& shape, const mx::array& like, int batch = 0);

// `a`, broadcast with the shape of `like`.
mx::array broadcast_like(const mx::array& a, const mx::array& like, mx::Stream stream);

// The same without the last `skipped` axes of `like`. Under vmap, the result is mapped if `like`
// is.
mx::array broadcast_like_outer(const mx::array& a, const mx::array& like, int skipped,
                               mx::Stream stream);

// Zeros in the shape of `like` that take no memory. Scattering into them takes one pass.
inline mx::array zeros_view(const mx::array& like, mx::Dtype dtype, mx::Stream stream) {
  return broadcast_like(mx::array(0, dtype), like, stream);
}

inline mx::array zeros_view(const mx::array& like, mx::Stream stream) {
  return zeros_view(like, like.dtype(), stream);
}

// The gradient of `x`, where x * factor was broadcast to the
// cotangent's shape. That is conj(factor) * cotangent, summed to the shape of x with no temporary
// and rounded once to its type. A real x takes the real part.
mx::array pull_back_product(const mx::array& x, const Operand& factor, const mx::array& cotangent,
                            mx::Stream stream);

// The gradient of `x` from that of `x` broadcast to a larger shape, or made complex.
inline mx::array sum_like(const mx::array& gradient, const mx::array& x, mx::Stream stream) {
  return pull_back_product(x, 1.0, gradient, stream);
}

}  // namespace ax
