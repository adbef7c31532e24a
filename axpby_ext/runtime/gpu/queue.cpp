#include "runtime/gpu/queue.h"

#include <algorithm>
#include <bit>

#include "core/checks.h"
#include "core/internals/tracing.h"
#include "core/limits.h"
#include "runtime/gpu/recorder.h"

namespace ax::gpu {

static_assert(kWalkSlots == kSlots && kWalkDims == kMaxDims);

bool Queue::is_aligned(const mx::array& array, int width) const {
  // An array too short for a vector may lie anywhere. That should not cost a second kernel.
  if (std::cmp_less(array.size(), width)) return true;
  return launcher.address(array) % std::min<uint64_t>(width * array.itemsize(), kVectorBytes) == 0;
}

mx::array Queue::scratch(mx::Shape shape, mx::Dtype dtype) const {
  mx::array temporary(std::move(shape), dtype, nullptr, {});
  launcher.allocate(temporary, stream);
  launcher.keep(temporary, stream);
  return temporary;
}

mx::array Queue::evaluate(mx::array lazy) const {
  internals::evaluate_nested(lazy, [this](const mx::array& a) { launcher.keep(a, stream); });
  return lazy;
}

void Queue::launch_grid(Launch launch, int64_t groups) const {
  // Bytes viewed as a wider type may start anywhere. CUDA would end the process over them, and
  // Metal would read their neighbours.
  for (const mx::array* input : launch.inputs) {
    if (input != nullptr && !is_aligned(*input, 1)) {
      fail("mlx_axpby", "A GPU cannot read an array of ", input->dtype(),
           " whose address is not a multiple of ", input->itemsize(),
           ". Copy its bytes before you view them as that type, or pass stream=mx.cpu.");
    }
  }
  launch.grid_height = static_cast<uint32_t>(ceil_div(groups, limits::max_grid_width));
  launch.grid_width = static_cast<uint32_t>(ceil_div(groups, launch.grid_height));
  if (record(launch.specialisation)) launcher.launch(launch, stream);
}

int64_t power_at_most(int64_t n) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(n)));
}

// Granlund and Montgomery's division. With s = ceil(log2(d)), n / d = (n * m) >> (32 + s) for the
// 33-bit m = 2^(32 + s) / d + 1. The multiplier is m without its top bit, which the kernel restores
// by adding n.
Divisor divisor(int64_t value) {
  const auto d = static_cast<uint64_t>(value);
  if (value > INT32_MAX) return {d, 0, 0};
  const auto shift = static_cast<uint32_t>(std::bit_width(d - 1));
  return {d, static_cast<uint32_t>((uint64_t{1} << (32 + shift)) / d + 1), shift};
}

WalkDim walk_dim(const Dim& dim) {
  WalkDim result{divisor(dim.size), {}};
  std::ranges::copy(dim.stride, result.stride);
  return result;
}

void copy_dims(const Dims& dims, std::span<WalkDim, kWalkDims> to) {
  std::ranges::transform(dims, to.begin(), walk_dim);
}

bool steps_in_vectors(const Dims& dims, int slot, size_t along, int width) {
  for (size_t d = 0; d < dims.size(); ++d) {
    const int64_t stride = dims[d].stride[slot];
    if (d == along ? stride != 1 : stride % width != 0) return false;
  }
  return true;
}

}  // namespace ax::gpu
