#include "layout/map.h"

#include <cstdlib>

#include "layout/limits.h"
#include "mlx/backend/common/utils.h"

namespace ax {
namespace {

bool runs_along(const Dims& dims, size_t dim, int slot) {
  return dims[dim].stride[slot] == 1 && std::abs(dims[0].stride[slot]) > 1;
}

size_t find_tile_dim(const MapJob& job) {
  if (job.dims[0].size < limits.min_tile_side) return 0;
  for (int slot = 0; slot < job.arity; ++slot) {
    for (size_t dim = 1; dim < job.dims.size(); ++dim) {
      if (runs_along(job.dims, dim, slot) && job.dims[dim].size >= limits.min_tile_side) return dim;
    }
  }
  return 0;
}

}  // namespace

bool fills(const mx::array& a, const mx::Shape& shape) {
  if (a.shape() != shape) return false;
  if (a.flags().row_contiguous) return true;
  Dims dims = broadcast_dims(shape, {&a});
  sort_by_stride(dims, 0);
  return is_dense(dims, 0);
}

mx::Strides output_strides(const mx::Shape& shape, const Slots& arrays) {
  const mx::array* leader = nullptr;
  for (const mx::array* a : arrays) {
    if (a == nullptr || !fills(*a, shape)) continue;
    if (leader == nullptr) leader = a;
    if (!has_layout(*a, shape, leader->strides())) return mx::make_contiguous_strides(shape);
  }
  const bool row_major = leader == nullptr || leader->flags().row_contiguous;
  return row_major ? mx::make_contiguous_strides(shape) : leader->strides();
}

bool has_layout(const mx::array& a, const mx::Shape& shape, const mx::Strides& strides) {
  if (a.shape() != shape) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a.strides()[axis] != strides[axis]) return false;
  }
  return true;
}

void plan_loop(MapJob& job) {
  const mx::array& out = *job.arrays[kOutputSlot];
  Dims dims = broadcast_dims(out.shape(), job.arrays);
  if (!out.flags().row_contiguous) sort_by_stride(dims, kOutputSlot);
  job.dims = collapse(dims);
  job.tile_dim = find_tile_dim(job);
}

bool is_transposed(const MapJob& job, int slot) {
  return job.tile_dim != 0 && runs_along(job.dims, job.tile_dim, slot);
}

}  // namespace ax
