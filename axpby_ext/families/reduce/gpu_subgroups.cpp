#include "families/reduce/gpu_subgroups.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

namespace ax::gpu {
namespace {

// The least that memory delivers at once, and a line of the cache.
constexpr int64_t kSectorBytes = 32;
constexpr int64_t kLineBytes = 128;

// The second pass has little to read, so its subgroups are narrow, to be many.
constexpr int64_t kPartialsAcross = kSectorBytes / sizeof(uint32_t);

// Batches of loads that make a thread's share of merging small.
constexpr int64_t kThriftyBatches = 4;

// Rounds of threadgroups after which a last, partly idle one costs little.
constexpr int64_t kWaves = 4;

// Up to this many loads, a reduction takes about as long as its launches.
constexpr int64_t kSmallLoads = 1 << 20;

// Folding rows takes a second pass, so the matrix should be tall enough for this many parts anyway.
constexpr int64_t kFoldedParts = 2;

// A part whose state is larger than this takes more terms in proportion, so that the partial states
// stay a small share of the input.
constexpr int64_t kPartWords = 5;

int64_t power_at_least(int64_t n) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n)));
}

// A subgroup is a thread alone, part of a SIMD group, or the whole threadgroup. Wide ones read
// longer runs of memory but have more to merge, which for short loads outweighs two batches of
// them.
Subgroup choose_shape(const Workload& work, int64_t groups) {
  const int64_t across = power_at_least(std::min<int64_t>(work.neighbours, kSimdWidth));
  const auto small_subgroup = [&](int64_t batches, int64_t run_bytes) {
    const int64_t to_coalesce =
        std::min(ceil_div(work.steps, 2), run_bytes / (across * work.load_bytes));
    const int64_t rows = std::max(ceil_div(work.steps, batches * kStepTerms), to_coalesce);
    return Subgroup{across, std::min(kSimdWidth / across, power_at_least(rows))};
  };
  // Whether merging two states outweighs several batches of loads.
  const bool costly = work.state_words > 2;
  const Subgroup quick = small_subgroup(1, costly ? kSectorBytes : kLineBytes);
  const Subgroup busy = costly ? small_subgroup(kThriftyBatches, kSectorBytes)
                        : work.load_bytes < kVectorBytes ? small_subgroup(2, kLineBytes)
                                                         : quick;
  if (busy.tiles(work.units) >= 2 * groups) return busy;
  return work.steps <= 2 * kStepTerms * quick.rows ? quick : Subgroup{across, kThreads / across};
}

// A second launch takes as long as several batches of loads. Where a narrower subgroup, of which
// there are then more, needs no more than that, it does the whole reduction.
std::optional<Subgroup> subgroup_for_one_launch(Subgroup subgroup, int64_t steps,
                                                int64_t load_bytes) {
  while (steps > subgroup.rows * 2 * limits::min_thread_terms) {
    if (subgroup.across == 1 || subgroup.across * load_bytes <= kSectorBytes) return {};
    subgroup = {subgroup.across / 2, subgroup.rows * 2};
  }
  return subgroup;
}

// Threadgroups should either all run at once, or be so many that the last ones do not matter.
int64_t choose_parts(Subgroup subgroup, const Workload& work, int64_t groups) {
  if (!subgroup.is_whole_group()) return 1;
  const int64_t tiles = subgroup.tiles(work.units);
  const int64_t steps = work.steps * kPartWords / std::max(work.state_words, kPartWords);
  const int64_t wanted = tiles <= groups ? groups / tiles : ceil_div(kWaves * groups, tiles);
  return std::max<int64_t>(std::min(wanted, steps / (subgroup.rows * limits::min_thread_terms)), 1);
}

}  // namespace

Subgroup choose_subgroup(const Workload& work, const Hardware& hardware) {
  const int64_t groups = limit_or(limits::reduce_groups, kGroupsPerCore * hardware.cores);
  Subgroup subgroup = choose_shape(work, groups);
  subgroup.parts = choose_parts(subgroup, work, groups);
  if (subgroup.parts == 1 || work.folded || work.units * work.steps > kSmallLoads) return subgroup;
  return subgroup_for_one_launch({subgroup.across, subgroup.rows}, work.steps, work.load_bytes)
      .value_or(subgroup);
}

Subgroup choose_merging_subgroup(int64_t results, int64_t parts) {
  const int64_t across = results >= kPartialsAcross * kSimdWidth ? kPartialsAcross : 1;
  const int64_t rows = power_at_least(ceil_div(parts, kPartialsInFlight));
  return {across, across * rows > kSimdWidth ? kThreads / across : rows};
}

int64_t choose_depth(Subgroup subgroup, int64_t steps) {
  return power_at_least(std::min<int64_t>(ceil_div(steps, subgroup.rows), kStepTerms));
}

int64_t choose_fold(const ReduceJob& job) {
  if (job.along_rows || job.terms == 0 || job.kept.size() > 1 || job.reduced.size() > 1) return 1;
  const Dim& columns = job.kept[0];
  for (int slot = 0; slot < kReduceOperands; ++slot) {
    if (job.reduced[0].stride[slot] != columns.size * columns.stride[slot]) return 1;
  }
  constexpr int64_t kTileColumns = kSimdWidth * kReduceRun;
  const auto bytes = static_cast<int64_t>(columns.size * job.operands[job.leader]->itemsize());
  const bool straddles = columns.size > kTileColumns && bytes % kLineBytes != 0;
  for (const int64_t multiple : {straddles ? kTileColumns : kReduceRun, int64_t{kReduceRun}}) {
    const int64_t fold = multiple / std::gcd(columns.size, multiple);
    if (job.terms / fold >= kFoldedParts * kSimdGroups * limits::min_thread_terms) return fold;
  }
  return 1;
}

}  // namespace ax::gpu
