#include "families/reduce/cpu_tiling.h"

#include <algorithm>
#include <numeric>

namespace ax {
namespace {

// Up to this length, transposing rows costs less than merging lanes for each.
constexpr int64_t kLongestShortRow = 128;

// Lanes in a row that make the cost of starting on it small.
constexpr int64_t kBusyLanes = 256;

// Columns that are read better in place than gathered into folded rows.
constexpr int64_t kWideColumns = 64;

// Terms that a lane should have, to repay merging it with the others.
constexpr int64_t kFoldedLaneTerms = 64;

// The narrowest tile of columns that is still read at the memory's speed.
constexpr int64_t kMinTileLanes = 1024;

// Tasks to aim for, whatever the number of threads.
constexpr int64_t kTasks = 64;

Dims joined(std::initializer_list<std::span<const Dim>> walks) {
  Dims dims;
  for (const auto walk : walks) dims.insert(dims.end(), walk.begin(), walk.end());
  return dims;
}

// Rows to lay side by side, so that they fill whole packs; 0 if the columns are better left alone.
int64_t fold_for(const ReduceJob& job, int64_t columns, int64_t pack) {
  int64_t fold = pack / std::gcd(columns, pack);
  if (!job.along_rows) {
    const int slot = job.leader;
    const bool contiguous = job.reduced[0].stride[slot] == columns * job.kept[0].stride[slot];
    const bool fills_lanes = volume(job.kept) >= pack;
    if (!rows_are_adjacent(job) || fold * columns > kMaxFoldedLanes ||
        (columns >= kWideColumns && !contiguous) ||
        (fills_lanes && job.terms < fold * kStepTerms)) {
      return 0;
    }
  }
  if (job.terms * columns < kMinStreamedTerms) return fold;
  while (fold * columns < kBusyLanes && job.terms >= 2 * fold * kFoldedLaneTerms) fold *= 2;
  return fold;
}

}  // namespace

Tiling choose_tiling(const ReduceJob& job, int64_t pack, int threads) {
  using enum Tiling::Loop;
  const std::span<const Dim> kept = job.kept;
  const int64_t results = volume(kept);
  Tiling tiling;
  tiling.part_terms = job.terms;
  if (job.along_rows && job.terms <= kLongestShortRow) {
    tiling.loop = short_rows;
    tiling.walk = joined({job.reduced, kept});
    tiling.tile_results = std::min(kShortTileTerms / job.terms / pack * pack, kMaxFoldedLanes);
    return tiling;
  }

  const int64_t side_by_side = job.along_rows ? 1 : kept[0].size;
  int64_t independent = 0;  // tasks that need no merging
  if (const int64_t fold = job.terms == 0 ? 0 : fold_for(job, side_by_side, pack)) {
    const size_t inner = job.along_rows ? 0 : 1;
    tiling.loop = folded;
    tiling.walk = joined({kept.first(inner), job.reduced, kept.subspan(inner)});
    tiling.columns = side_by_side;
    tiling.fold = fold;
    const int64_t runs = std::min(limits::reduce_grain / (job.terms * side_by_side),
                                  kMaxFoldedLanes / (fold * side_by_side));
    tiling.tile_results = std::max<int64_t>(runs, 1) * side_by_side;
    independent = results / side_by_side;
  } else {
    tiling.walk = joined({kept, job.reduced});
    independent = ceil_div(results, kMinTileLanes);
  }

  const int64_t parts =
      std::min({ceil_div(kTasks, independent),
                job.terms / std::max(limits::min_lane_terms, tiling.fold * kStepTerms),
                job.terms * (results / independent) / limits::reduce_grain});
  if (parts > 1) {
    tiling.part_terms = round_up(ceil_div(job.terms, parts), tiling.fold * kStepTerms);
    tiling.parts = ceil_div(job.terms, tiling.part_terms);
  }
  if (tiling.loop == columns) {
    const int64_t for_threads = std::min(ceil_div(2 * threads, tiling.parts), independent);
    const int64_t tiles = std::max(ceil_div(results, kMaxTileLanes), for_threads);
    tiling.tile_results = round_up(ceil_div(results, tiles), pack);
  }
  return tiling;
}

}  // namespace ax
