// What launch plans have in common.
#pragma once

#include "core/dims.h"
#include "runtime/gpu/launcher.h"

namespace ax::gpu {

// Threadgroups that keep a core's loads in flight.
constexpr int64_t kGroupsPerCore = 4;

// A launcher and the stream that it is working on.
struct Queue {
  Launcher& launcher;
  mx::Stream stream;

  [[nodiscard]] Hardware hardware() const { return launcher.hardware(stream.device); }

  // Whether every run of `width` elements that starts at a multiple of `width` is a vector.
  [[nodiscard]] bool is_aligned(const mx::array& array, int width) const;

  // Row-major device memory, not empty, that lasts until the primitive's kernels have run.
  [[nodiscard]] mx::array scratch(mx::Shape shape, mx::Dtype dtype) const;

  // Queues MLX's own ops that make `lazy` from the primitive's arrays, and returns it.
  [[nodiscard]] mx::array evaluate(mx::array lazy) const;

  template <class FamilyConstants, class Params>
  void launch(const EntryPoint& entry, const FamilyConstants& constants,
              std::span<const mx::array* const> inputs, std::span<const mx::array* const> outputs,
              const Params& params, int64_t groups, int64_t group_array_bytes = 0) const {
    static_assert(sizeof(Params) <= 4096, "Metal's limit for set_bytes");
    const auto bytes = static_cast<uint32_t>(round_up(group_array_bytes, kVectorBytes));
    const auto values = std::as_bytes(std::span(&params, 1));
    launch_grid({{&entry, constants.values()}, inputs, outputs, values, bytes, 0, 0}, groups);
  }

  void launch_grid(Launch launch, int64_t groups) const;
};

// The greatest power of two that is no more than `n`, which is positive.
int64_t power_at_most(int64_t n);

Divisor divisor(int64_t value);

WalkDim walk_dim(const Dim& dim);

void copy_dims(const Dims& dims, std::span<WalkDim, kWalkDims> to);

// Whether a slot's stride is 1 along dimension `along` and a multiple of `width` along the others.
bool steps_in_vectors(const Dims& dims, int slot, size_t along, int width);

}  // namespace ax::gpu
