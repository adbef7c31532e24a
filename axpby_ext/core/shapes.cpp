#include "core/shapes.h"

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

}  // namespace ax
