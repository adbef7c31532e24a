#include "families/map/plan.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace ax {
namespace {

bool runs_along(const Dims& dims, size_t dim, int slot) {
  return dims[dim].stride[slot] == 1 && std::abs(dims[0].stride[slot]) > 1;
}

size_t find_tile_dim(const Dims& dims) {
  if (dims[0].size < limits::min_tile_side) return 0;
  for (int slot = 0; slot < kMaxOperands; ++slot) {
    for (size_t dim = 1; dim < dims.size(); ++dim) {
      if (runs_along(dims, dim, slot) && dims[dim].size >= limits::min_tile_side) return dim;
    }
  }
  return 0;
}

bool lie_alike(const mx::array& a, const mx::array& b, const mx::Shape& shape) {
  if (a.shape() == b.shape() && a.strides() == b.strides()) return true;
  return std::ranges::all_of(broadcast_dims(shape, {&a, &b}), [](const Dim& dim) {
    return dim.size == 1 || dim.stride[0] == dim.stride[1];
  });
}

// The slot of an array that lies as `a` does, or else a free one, which `a` then takes.
std::optional<int> share_slot(const mx::array& a, Slots& walked) {
  for (int slot = kOutputSlot; slot >= 0; --slot) {
    if (walked[slot] == nullptr) walked[slot] = &a;
    if (lie_alike(a, *walked[slot], walked[kOutputSlot]->shape())) return slot;
  }
  return {};
}

}  // namespace

std::optional<int> plan_loop(MapJob& job) {
  const mx::array& out = *job.outputs[0];
  const int inputs = job.program.inputs;
  Slots walked{};
  walked[kOutputSlot] = &out;
  for (int i = 0; i < inputs; ++i) {
    if (inputs <= kMaxOperands) {
      job.slots[i] = i;
      walked[i] = job.inputs[i];
    } else if (job.inputs[i]->size() > 1) {
      const std::optional<int> slot = share_slot(*job.inputs[i], walked);
      if (!slot) return i;
      job.slots[i] = *slot;
    }
  }
  Dims dims = broadcast_dims(out.shape(), walked);
  if (!out.flags().row_contiguous) sort_by_stride(dims, kOutputSlot);
  job.dims = collapse(dims);
  job.tile_dim = find_tile_dim(job.dims);
  for (int i = 0; i < inputs; ++i)
    job.uniform[i] = job.inputs[i]->size() == 1 || is_uniform(job.dims, job.slots[i]);
  if (const std::optional<int> counted = job.program.counted_axes) {
    const int64_t period = std::accumulate(out.shape().end() - *counted, out.shape().end(),
                                           int64_t{1}, std::multiplies());
    job.period = period < volume(job.dims) ? period : 0;
  }
  return {};
}

bool is_transposed(const MapJob& job, int input) {
  return job.tile_dim != 0 && !job.uniform[input] &&
         runs_along(job.dims, job.tile_dim, job.slots[input]);
}

}  // namespace ax
