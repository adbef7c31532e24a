#include "families/gather/plan.h"

#include <algorithm>

namespace ax {

void plan_indexing(Indexing& job, const mx::Shape& cell_shape, const mx::Shape& pick_shape,
                   int axis) {
  Dims cells = broadcast_dims(cell_shape, {job.table});
  int64_t count = 1;
  for (Dim& dim : cells) {
    dim.stride[kCellSlot] = dim.size == 1 ? 0 : count;
    count *= dim.size;
  }
  Dims picks = broadcast_dims(pick_shape, {nullptr, job.indices, job.list});
  const size_t inner = picks.size() - 1 - axis;
  for (size_t d = 0; d < picks.size(); ++d) {
    if (d == inner) continue;
    const Dim& lanes = cells[d < inner ? d : d + cells.size() - picks.size()];
    picks[d].stride[kTableSlot] = lanes.stride[kTableSlot];
    picks[d].stride[kCellSlot] = lanes.stride[kCellSlot];
  }
  job.cells = collapse(cells);
  job.axis = collapse({cells.begin() + inner, cells.end() - axis});
  job.length = volume(job.axis);
  job.pitch = volume(std::span(cells).first(inner));
  job.slices = volume(std::span(cells).last(axis));
  job.picks = collapse(picks);
  std::stable_partition(picks.end() - axis, picks.end(), std::not_fn(crosses_lanes));
  job.picks_by_slice = collapse(picks);
}

}  // namespace ax
