// What the launch plans of gathers and scatters have in common.
#pragma once

#include "families/gather/gpu.h"

namespace ax::gpu {

// How a staged kernel divides its work.
struct Tiling {
  int64_t cells;       // in a tile
  int64_t shares = 1;  // threadgroups for each tile
};

// The most picks that a threadgroup should go through alone.
constexpr int64_t kMaxGroupPicks = 1 << 15;

// Enough threadgroups to fill the GPU.
int64_t plenty_of_groups(const Hardware& hardware);

// The threadgroup memory that a kernel should take.
int64_t stage_bytes(const Hardware& hardware);

// Tiles of whole slices, of which at least one must fit.
Tiling tile_slices(const Indexing& job, int cell_bytes, const Hardware& hardware);

// One launch, put together step by step.
class IndexingLaunch {
 public:
  IndexingLaunch(const Indexing& job, const Queue& queue);

  // Sets a walk, the picks' first. It goes in runs if `in_runs` and its rows are whole runs.
  void walk(int which, const Dims& dims, bool in_runs);

  // The same, with a threadgroup for each round of it.
  void walk_in_rounds(int which, const Dims& dims, bool in_runs);

  // Rounds of the picks, in an order that keeps what is in use of `slot` in the GPU's last cache.
  void walk_picks_in_strips(int slot, int cell_bytes, bool in_runs);

  // Sets both walks, the threadgroups and their memory.
  void walk_tiles(Tiling tiling, int cell_bytes);

  // Describes a buffer that is read or written along a walk.
  void bind(int slot, const mx::array& array, Type type, int along);

  // Takes the kernel with 32-bit offsets if they are enough. Slots before `output_slot` are inputs.
  void launch(const EntryPoint& kernel_32, const EntryPoint& kernel_64, int output_slot);

  [[nodiscard]] int width(int which) const {
    return which == kPickWalk ? constants.pick_width : constants.cell_width;
  }

  GatherConstants constants;
  IndexingParams params{};
  Slots arrays{};
  int64_t staged_bytes = 0;

 private:
  const Indexing& job_;
  const Queue& queue_;
  std::array<Dims, 2> dims_;
};

}  // namespace ax::gpu
