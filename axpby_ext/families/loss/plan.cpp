#include "families/loss/plan.h"

#include <algorithm>

namespace ax {

static_assert(slot_of(Role::statistics) == kSlots);

void plan_rows(LossJob& job) {
  Slots slots{};
  std::copy_n(job.arrays.begin(), kSlots, slots.begin());
  const mx::Shape& shape = job.arrays[Role::logits]->shape();
  const mx::array* indices = job.arrays[Role::indices];
  const bool one_pick = indices != nullptr && indices->ndim() < shape.size();
  Dims dims = broadcast_dims(shape, slots);
  for (size_t i = dims.size(); one_pick && i-- > 0;) {
    for (const int slot : {slot_of(Role::indices), slot_of(Role::pick_cotangent)}) {
      dims[i].stride[slot] = i > 0 ? dims[i - 1].stride[slot] : 0;
    }
  }
  job.classes = dims[0];
  job.picks = {one_pick ? 1 : indices != nullptr ? indices->shape(-1) : 0, dims[0].stride};
  dims.erase(dims.begin());
  job.rows = collapse(dims);
}

}  // namespace ax
