#include "ops/shapes.h"

#include "mlx/ops.h"

namespace ax {

mx::array broadcast_like(const mx::array& a, const mx::array& like, mx::Stream stream) {
  return a.shape() == like.shape() && has_fixed_shape(a, stream) && has_fixed_shape(like, stream)
             ? a
             : mx::broadcast_arrays({a, like}, stream)[0];
}

mx::array zeros_view(const mx::array& like, mx::Dtype dtype, mx::Stream stream) {
  return broadcast_like(mx::array(0, dtype), like, stream);
}

// MLX does not export its test, but it counts elements at once wherever it can.
bool has_fixed_shape(const mx::array& a, mx::Stream stream) {
  if (!a.has_primitive() && !a.is_tracer()) return true;
  return !mx::number_of_elements(a, {}, false, mx::int32, stream).has_primitive();
}

}  // namespace ax
