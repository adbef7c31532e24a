#include "families/reduce/gpu_teams.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

namespace ax::gpu {
namespace {

// The least that memory delivers at once, and a line of the cache.
constexpr int64_t kSectorBytes = 32;
constexpr int64_t kLineBytes = 128;

// The second pass has little to read, so its teams are narrow, to be many.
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

// A team is a thread alone, part of a SIMD group, or the whole threadgroup. Wide ones read longer
// runs of memory but have more to merge, which for short loads outweighs two batches of them.
Team choose_shape(const Workload& work, int64_t groups) {
  const int64_t across = power_at_least(std::min<int64_t>(work.neighbours, kSimdWidth));
  const auto small_team = [&](int64_t batches, int64_t run_bytes) {
    const int64_t to_coalesce =
        std::min(ceil_div(work.steps, 2), run_bytes / (across * work.load_bytes));
    const int64_t rows = std::max(ceil_div(work.steps, batches * kStepTerms), to_coalesce);
    return Team{across, std::min(kSimdWidth / across, power_at_least(rows))};
  };
  // Whether merging two states outweighs several batches of loads.
  const bool costly = work.state_words > 2;
  const Team quick = small_team(1, costly ? kSectorBytes : kLineBytes);
  const Team busy = costly                           ? small_team(kThriftyBatches, kSectorBytes)
                    : work.load_bytes < kVectorBytes ? small_team(2, kLineBytes)
                                                     : quick;
  if (busy.tiles(work.units) >= 2 * groups) return busy;
  return work.steps <= 2 * kStepTerms * quick.rows ? quick : Team{across, kThreads / across};
}

// A second launch takes as long as several batches of loads. Where a narrower team, of which there
// are then more, needs no more than that, it does the whole reduction.
std::optional<Team> team_for_one_launch(Team team, int64_t steps, int64_t load_bytes) {
  while (steps > team.rows * 2 * limits::min_thread_terms) {
    if (team.across == 1 || team.across * load_bytes <= kSectorBytes) return {};
    team = {team.across / 2, team.rows * 2};
  }
  return team;
}

// Threadgroups should either all run at once, or be so many that the last ones do not matter.
int64_t choose_parts(Team team, const Workload& work, int64_t groups) {
  if (!team.is_whole_group()) return 1;
  const int64_t tiles = team.tiles(work.units);
  const int64_t steps = work.steps * kPartWords / std::max(work.state_words, kPartWords);
  const int64_t wanted = tiles <= groups ? groups / tiles : ceil_div(kWaves * groups, tiles);
  return std::max<int64_t>(std::min(wanted, steps / (team.rows * limits::min_thread_terms)), 1);
}

}  // namespace

Team choose_team(const Workload& work, const Hardware& hardware) {
  const int64_t groups = limit_or(limits::reduce_groups, kGroupsPerCore * hardware.cores);
  Team team = choose_shape(work, groups);
  team.parts = choose_parts(team, work, groups);
  if (team.parts == 1 || work.folded || work.units * work.steps > kSmallLoads) return team;
  return team_for_one_launch({team.across, team.rows}, work.steps, work.load_bytes).value_or(team);
}

Team choose_merging_team(int64_t results, int64_t parts) {
  const int64_t across = results >= kPartialsAcross * kSimdWidth ? kPartialsAcross : 1;
  const int64_t rows = power_at_least(ceil_div(parts, kPartialsInFlight));
  return {across, across * rows > kSimdWidth ? kThreads / across : rows};
}

int64_t choose_depth(Team team, int64_t steps) {
  return power_at_least(std::min<int64_t>(ceil_div(steps, team.rows), kStepTerms));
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
