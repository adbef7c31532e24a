#include "families/map/plan.h"

#include <cstdlib>

namespace ax {
namespace {

bool runs_along(const Dims& dims, size_t dim, int slot) {
  return dims[dim].stride[slot] == 1 && std::abs(dims[0].stride[slot]) > 1;
}

size_t find_tile_dim(const MapJob& job) {
  if (job.dims[0].size < limits::min_tile_side) return 0;
  for (int slot = 0; slot < job.arity; ++slot) {
    for (size_t dim = 1; dim < job.dims.size(); ++dim) {
      if (runs_along(job.dims, dim, slot) && job.dims[dim].size >= limits::min_tile_side)
        return dim;
    }
  }
  return 0;
}

}  // namespace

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
