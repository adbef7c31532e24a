#include "families/gather/cpu_strips.h"

namespace ax::cpu {
namespace {

// Strips are worth it if a lane has a pick for this many of its elements.
constexpr int64_t kMaxCellsPerPick = 8;

// Narrow strips waste the memory's bandwidth, so long lanes may take this many times the usual
// room, in the last cache.
constexpr int64_t kMinStripBytes = 256;
constexpr int64_t kMaxOverflow = 32;

// Shorter lanes are few cache lines, however they lie.
constexpr int64_t kMinLaneBytes = 256;

// Whole rows are read from memory in order, which only a wide strip can match.
constexpr int64_t kMinRowStripBytes = 1024;

}  // namespace

std::optional<Strips> Strips::plan(const Indexing& job, int slot, const Elements& memory,
                                   int item_size, int threads) {
  const auto distance = [slot](const Dim& dim) {
    return dim.stride[slot] != 0 ? std::abs(dim.stride[slot]) : INT64_MAX;
  };
  // The lanes that the list's rows cross, or else those that are nearer than a lane's elements.
  const bool crossed = job.picks[0].stride[slot] != 0 && slot == kTableSlot &&
                       job.length * item_size >= kMinLaneBytes;
  const auto nearest =
      crossed ? job.picks.begin() : std::ranges::min_element(job.picks, {}, distance);
  const int64_t along = slot == kCellSlot ? job.pitch : std::abs(job.axis[0].stride[slot]);
  if ((!crossed && distance(*nearest) >= along) || nearest->size < kMinRow) return {};

  Strips plan;
  plan.strips_.push_back(*nearest);
  for (auto dim = job.picks.begin(); dim != job.picks.end(); ++dim) {
    if (dim == nearest) plan.across_ = plan.picks_.size();
    (dim != nearest && crosses_lanes(*dim) ? plan.strips_ : plan.picks_).push_back(*dim);
  }
  const int64_t lane_picks = volume(plan.picks_) / nearest->size;
  const int64_t lane_bytes = job.length * item_size;
  const bool cached = nearest->size * lane_bytes <= limits::table_cache_bytes;
  const bool enough_tasks = slot != kCellSlot || job.slices >= threads;
  if ((cached && enough_tasks) || lane_picks * kMaxCellsPerPick < job.length) return {};

  const int64_t line = kCacheLine / memory.item_size();
  const int64_t fitting = limits::table_cache_bytes / lane_bytes / line * line;
  const int64_t shared = round_up(ceil_div(nearest->size, threads), line);
  plan.width_ = std::max(std::min({fitting, shared, kBlock}), kMinStripBytes / item_size);
  if (plan.width_ * lane_bytes > kMaxOverflow * limits::table_cache_bytes) return {};
  const bool streams = goes_by_rows(job.picks) && nearest->stride[slot] == 1;
  if (streams && plan.width_ * item_size < kMinRowStripBytes) return {};

  if (nearest->stride[slot] == 1 && nearest->size > plan.width_) {
    plan.lead_ = reinterpret_cast<uintptr_t>(memory.data) / memory.item_size() % line % plan.width_;
  }
  plan.strips_[0].size = ceil_div(nearest->size + plan.lead_, plan.width_);
  plan.strips_[0].stride = {};
  return plan;
}

Strips::Strip Strips::at(int64_t number) const {
  const int64_t left = number % strips_[0].size * width_ - lead_;
  const int64_t first = std::max<int64_t>(left, 0);
  Strip strip{std::min(left + width_, lanes().size) - first, offsets_at(strips_, number), picks_};
  for (int slot = 0; slot < kSlots; ++slot) strip.origin[slot] += first * lanes().stride[slot];
  strip.picks[across_].size = strip.width;
  strip.picks[across_].stride[kCellSlot] = 1;
  return strip;
}

Stretch Strips::Strip::all_picks() const {
  Stretch all{picks, 0, volume(picks), origin};
  all.origin[kCellSlot] = 0;
  return all;
}

}  // namespace ax::cpu
