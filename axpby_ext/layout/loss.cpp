#include "layout/loss.h"

#include <algorithm>

namespace ax {

static_assert(slot_of(Role::statistics) == kSlots);

void plan_rows(LossJob& job) {
  Slots slots{};
  std::copy_n(job.arrays.begin(), kSlots, slots.begin());
  Dims dims = broadcast_dims(job.arrays[Role::logits]->shape(), slots);
  const mx::array* indices = job.arrays[Role::indices];
  job.classes = dims[0];
  job.picks = {indices != nullptr ? indices->shape(-1) : 0, dims[0].stride};
  dims.erase(dims.begin());
  job.rows = collapse(dims);
}

}  // namespace ax
