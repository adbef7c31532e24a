#include "families/loss/plan.h"

namespace ax {

static_assert(slot_of(Role::statistics) == kSlots);

void plan_rows(LossJob& job, const mx::Shape& rows) {
  Dims dims = broadcast_dims(rows, {});
  dims.insert(dims.begin(), Dim{job.arrays[Role::logits]->shape(-1)});
  int64_t picks = 0;
  for (int slot = 0; slot < kSlots; ++slot) {
    const mx::array* array = job.arrays.at(slot);
    if (array == nullptr) continue;
    mx::Shape shape = rows;
    if (array->ndim() > rows.size()) shape.push_back(array->shape(-1));
    Dims own = broadcast_dims(shape, {array});
    if (own.size() < dims.size()) own.insert(own.begin(), Dim{});
    for (size_t i = 0; i < dims.size(); ++i) dims[i].stride[slot] = own[i].stride[0];
    if (slot == slot_of(Role::indices)) picks = own[0].size;
  }
  job.classes = dims[0];
  job.picks = {picks, dims[0].stride};
  dims.erase(dims.begin());
  job.rows = collapse(dims);
}

}  // namespace ax
