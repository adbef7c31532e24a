#include "core/primitive.h"

#include "mlx/ops.h"

namespace ax {

mx::array without_gradient_if_integer(const mx::array& a, mx::Stream stream) {
  const bool traced = a.has_primitive() || a.is_tracer();
  return traced && is_integer(type_of(a)) ? mx::stop_gradient(a, stream) : a;
}

}  // namespace ax
