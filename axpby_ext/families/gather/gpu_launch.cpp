#include "families/gather/gpu_launch.h"

#include <algorithm>

namespace ax::gpu {
namespace {

// A tile takes no more slices than give it this many picks, so that there are enough threadgroups.
constexpr int64_t kTilePicks = 1 << 13;

// A strip's width is a multiple of this: one load for a SIMD group.
constexpr int64_t kStripColumns = 32;

constexpr int64_t kPlentyPerCore = 8;

// Threadgroups that a core's memory should hold, so that one loads while another waits at a
// barrier.
constexpr int64_t kStagesPerCore = 2;

// A strip takes this share of the last cache at most: the indices and the list pass through it too.
constexpr int64_t kStripsPerCache = 4;

int64_t strip_bytes(const Hardware& hardware) {
  return limit_or(limits::table_strip_bytes, power_at_most(hardware.cache_bytes / kStripsPerCache));
}

}  // namespace

int64_t plenty_of_groups(const Hardware& hardware) {
  return power_at_most(kPlentyPerCore * hardware.cores);
}

int64_t stage_bytes(const Hardware& hardware) {
  const int64_t share = hardware.core_memory_bytes / kStagesPerCore;
  return std::min<int64_t>(limit_or(limits::table_stage_bytes, share), kStageBytes);
}

Tiling tile_slices(const Indexing& job, int cell_bytes, const Hardware& hardware) {
  const int64_t room = stage_bytes(hardware) / cell_bytes;
  const int64_t picks = job.slice_picks();
  int64_t slices = std::min(room / job.slice_cells(), ceil_div(kTilePicks, picks));
  if (slices > kPickRun) slices -= slices % kPickRun;  // so that tiles start on a run
  const bool plenty = job.slices >= plenty_of_groups(hardware);
  return {slices * job.slice_cells(), plenty || slices > 1 ? 1 : ceil_div(picks, kMaxGroupPicks)};
}

IndexingLaunch::IndexingLaunch(const Indexing& job, const Queue& queue) : job_(job), queue_(queue) {
  constants.clip = job.clip;
  params.length = job.length;
  params.stride = job.pitch;
}

void IndexingLaunch::walk(int which, const Dims& dims, bool in_runs) {
  (which == kPickWalk ? constants.pick_width : constants.cell_width) =
      in_runs && dims[0].size % kPickRun == 0 ? kPickRun : 1;
  (which == kPickWalk ? constants.pick_rank : constants.cell_rank) = static_cast<int>(dims.size());
  params.steps[which] = volume(dims);
  const size_t before = which == kCellWalk ? dims_[kPickWalk].size() : 0;
  copy_dims(dims, std::span(params.dims).subspan(before).first<kWalkDims>());
  dims_[which] = dims;
}

void IndexingLaunch::walk_in_rounds(int which, const Dims& dims, bool in_runs) {
  walk(which, dims, in_runs);
  params.groups = ceil_div(volume(dims), int64_t{kThreads} * kPickRuns * width(which));
}

void IndexingLaunch::walk_picks_in_strips(int slot, int cell_bytes, bool in_runs) {
  Dims dims = job_.picks;
  const int64_t columns = dims[0].size;
  const int64_t fitting =
      strip_bytes(queue_.hardware()) / std::max<int64_t>(job_.length * cell_bytes, 1);
  // Whole rows are read in order, unless the table is transposed.
  const bool scattered = dims[0].stride[kCellSlot] == 1 &&
                         (dims[0].stride[kIndexSlot] != 0 || std::abs(dims[0].stride[slot]) > 1);
  const bool cuts = fitting >= kStripColumns / 2 && columns > std::max(fitting, kStripColumns);
  if (!scattered || !cuts || dims.size() == 1 || dims.size() == kWalkDims) {
    return walk_in_rounds(kPickWalk, dims, in_runs);
  }
  // Strips of nearly equal width leave few threads idle in the last.
  const int64_t width = round_up(ceil_div(columns, ceil_div(columns, fitting)), kStripColumns);
  dims[0].size = width;
  dims[0].stride[kColumnSlot] = 1;
  Dim strips = dims[0];
  strips.size = ceil_div(columns, width);
  for (int64_t& stride : strips.stride) stride *= width;
  dims.push_back(strips);
  constants.in_strips = true;
  params.columns = columns;
  walk_in_rounds(kPickWalk, dims, in_runs && columns % kPickRun == 0);
}

void IndexingLaunch::walk_tiles(Tiling tiling, int cell_bytes) {
  staged_bytes = tiling.cells * cell_bytes;
  params.tile_cells = tiling.cells;
  params.slice_cells = divisor(job_.slice_cells());
  params.slice_picks = job_.slice_picks();
  params.shares = divisor(tiling.shares);
  params.share_picks = kMaxGroupPicks;
  params.groups = ceil_div(volume(job_.cells), tiling.cells) * tiling.shares;
  constants.shares_tiles = tiling.shares > 1;
  // Every tile's steps must start on a run.
  const int64_t slices =
      tiling.cells % job_.slice_cells() == 0 ? tiling.cells / job_.slice_cells() : 1;
  walk(kPickWalk, job_.picks_by_slice, slices * params.slice_picks % kPickRun == 0);
  walk(kCellWalk, job_.cells, tiling.cells % kPickRun == 0);
}

void IndexingLaunch::bind(int slot, const mx::array& array, Type type, int along) {
  const Dims& dims = dims_[along];
  const bool vectors = width(along) == kPickRun && steps_in_vectors(dims, slot, 0, kPickRun) &&
                       queue_.is_aligned(array, kPickRun);
  const bool repeats = dims[0].stride[slot] == 0;
  constants.describe_buffer(slot, type,
                            is_uniform(dims, slot) ? Access::uniform
                            : vectors              ? Access::vector
                            : repeats              ? Access::repeated
                                                   : Access::strided);
  arrays[slot] = &array;
}

void IndexingLaunch::launch(const EntryPoint& kernel_32, const EntryPoint& kernel_64,
                            int output_slot) {
  const bool narrow = fits_32_bits(job_.cells) && std::ranges::all_of(dims_, fits_32_bits);
  const std::span buffers(arrays);
  queue_.launch(narrow ? kernel_32 : kernel_64, constants, buffers.first(output_slot),
                buffers.subspan(output_slot, 1), params, params.groups, staged_bytes);
}

}  // namespace ax::gpu
