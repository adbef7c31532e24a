#include "families/layer/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/internals/arrays.h"

namespace ax {
namespace {

static_assert(slot_of(Part::result) == kOutputSlot &&
              slot_of(Part::bias_gradient) == gpu::kBiasSumsSlot);

void split(double x, float& high, float& low) {
  high = static_cast<float>(x);
  low = static_cast<float>(x - high);
}

// Moves factors of the dimensions along which the angles stay to the front, and gives their
// product. It takes the outermost, so that those that follow still go along memory.
int64_t bring_shared_first(Dims& rows) {
  Dims shared;
  for (auto dim = rows.rbegin(); dim != rows.rend(); ++dim) {
    if (dim->stride[slot_of(Part::position)] != 0 || dim->stride[slot_of(Part::offsets)] != 0)
      continue;
    int64_t factor = std::max<int64_t>(limits::max_rows_to_an_angle / volume(shared), 1);
    while (dim->size % factor != 0) --factor;
    dim->size /= factor;
    Dim& outer = shared.emplace_back(Dim{factor, dim->stride});
    for (int64_t& stride : outer.stride) stride *= dim->size;
  }
  rows.insert(rows.begin(), shared.rbegin(), shared.rend());
  return volume(shared);
}

}  // namespace

gpu::Rates RopeSettings::rates() const {
  gpu::Rates rates{};
  split(scale * 2 * std::numbers::inv_pi, rates.unit_high, rates.unit_low);
  rates.bits = std::bit_width(static_cast<unsigned>(dims / 2 - 1));
  for (int k = 0; k < rates.bits; ++k) {
    split(std::pow(base, -std::ldexp(2.0, k) / dims), rates.power_high[k], rates.power_low[k]);
  }
  return rates;
}

void plan_rows(LayerJob& job) {
  Slots slots{};
  std::copy_n(job.arrays.begin(), kSlots, slots.begin());
  Dims dims = broadcast_dims(job.arrays[Part::result]->shape(), slots);
  job.width = dims[0].size;
  dims.erase(dims.begin());
  const bool rotates = job.rope.pairing != Pairing::none;
  if (rotates) dims[0].stride[slot_of(Part::position)] = 1;
  sort_by_stride(dims, kOutputSlot);
  job.rows = collapse(dims);
  if (!rotates || job.rows.size() > kMaxDims / 2) return;
  job.rows_per_angle = bring_shared_first(job.rows);
  job.rows = collapse(job.rows);
}

mx::Strides row_strides_like(const mx::array& a, const mx::Shape& shape) {
  if (a.flags().row_contiguous || a.shape() != shape) return internals::row_major_strides(shape);
  std::vector<size_t> long_axes;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (shape[axis] > 1 && a.strides()[axis] != 0) long_axes.push_back(axis);
  }
  std::vector<size_t> in_memory = long_axes;
  std::ranges::stable_sort(in_memory, std::greater{},
                           [&](size_t axis) { return std::abs(a.strides()[axis]); });
  mx::Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const auto found = std::ranges::find(long_axes, place);
    const size_t axis = found == long_axes.end() ? place : in_memory[found - long_axes.begin()];
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

}  // namespace ax
