// The launch plans of the gather.
#include "families/gather/gpu.h"

#include <cstring>

#include "families/gather/gpu_launch.h"

namespace ax::gpu {
namespace {

using namespace gather_kernels;

// Staging reads every cell once, and a direct pick costs about as much as this many.
constexpr int64_t kCellsPerPick = 4;

// The picks of a SIMD group in a smaller slice fall in few cache lines as it is.
constexpr int64_t kMinStagedBytes = 256;

Type word_of_size(size_t bytes) {
  return bytes == 1 ? Type::u8 : bytes == 2 ? Type::u16 : bytes == 4 ? Type::u32 : Type::u64;
}

bool is_worth_staging(const GatherJob& job, int cell_bytes, const Hardware& hardware) {
  const int64_t cells = job.slice_cells();
  return cells <= stage_bytes(hardware) / cell_bytes && cells * cell_bytes >= kMinStagedBytes &&
         cells <= job.slice_picks() * kCellsPerPick && !picks_whole_rows(job.picks) &&
         job.picks_by_slice[0].stride[kListSlot] == 1;
}

// The table is read in vectors if one index serves a run and every row starts on a vector.
void bind_table_directly(IndexingLaunch& launch, const GatherJob& job, const Queue& queue,
                         Type word) {
  if (job.length == 0) return launch.constants.describe_buffer(kTableSlot, word, Access::number);
  launch.arrays[kTableSlot] = job.table;
  bool vectors = false;
  if (job.axis.size() > 1) {
    launch.walk(kCellWalk, job.cells, false);
  } else {
    launch.params.stride = job.axis[0].stride[kTableSlot];
    vectors = launch.width(kPickWalk) == kPickRun && picks_whole_rows(job.picks) &&
              steps_in_vectors(job.picks, kTableSlot, 0, kPickRun) &&
              launch.params.stride % kPickRun == 0 && queue.is_aligned(*job.table, kPickRun);
  }
  launch.constants.describe_buffer(kTableSlot, word, vectors ? Access::vector : Access::scattered);
}

}  // namespace

void run(const GatherJob& job, const Queue& queue) {
  const Type word = word_of_size(job.list->itemsize());
  IndexingLaunch launch(job, queue);
  launch.constants.sum_type = word;
  std::memcpy(launch.params.fill, &job.fill, sizeof(job.fill));
  const bool staged = is_worth_staging(job, size_of(word), queue.hardware());
  if (staged) {
    launch.walk_tiles(tile_slices(job, size_of(word), queue.hardware()), size_of(word));
    launch.bind(kTableSlot, *job.table, word, kCellWalk);
  } else {
    launch.walk_picks_in_strips(kTableSlot, size_of(word), true);
    bind_table_directly(launch, job, queue, word);
  }
  launch.bind(kIndexSlot, *job.indices, type_of(*job.indices), kPickWalk);
  launch.bind(kListSlot, *job.list, word, kPickWalk);
  staged ? launch.launch(gather_staged_32, gather_staged_64, kListSlot)
         : launch.launch(gather_direct_32, gather_direct_64, kListSlot);
}

}  // namespace ax::gpu
