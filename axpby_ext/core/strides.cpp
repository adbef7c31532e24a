#include "core/strides.h"

#include "core/internals/arrays.h"

namespace ax {

bool fills(const mx::array& a, const mx::Shape& shape) {
  if (a.shape() != shape) return false;
  if (a.flags().row_contiguous) return true;
  Dims dims = broadcast_dims(shape, {&a});
  sort_by_stride(dims, 0);
  return is_dense(dims, 0);
}

mx::Strides output_strides(const mx::Shape& shape, std::span<const mx::array* const> arrays) {
  const mx::array* leader = nullptr;
  for (const mx::array* a : arrays) {
    if (a == nullptr || !fills(*a, shape)) continue;
    if (leader == nullptr) leader = a;
    if (!has_layout(*a, shape, leader->strides())) return internals::row_major_strides(shape);
  }
  const bool row_major = leader == nullptr || leader->flags().row_contiguous;
  return row_major ? internals::row_major_strides(shape) : leader->strides();
}

bool has_layout(const mx::array& a, const mx::Shape& shape, const mx::Strides& strides) {
  if (a.shape() != shape) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a.strides()[axis] != strides[axis]) return false;
  }
  return true;
}

}  // namespace ax
