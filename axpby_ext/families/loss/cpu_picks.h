// The classes that a loss's indices pick, in the rows that share a panel.
#pragma once

#include <tuple>
#include <vector>

#include "families/loss/cpu_source.h"
#include "math/softmax.h"

namespace ax::cpu {

struct Pick {
  std::array<int64_t, kSlots> row;  // its offsets
  int64_t lane;                     // of the row
  int64_t number;                   // within the row
  int64_t chosen;                   // -1 if the index is out of range
  double cotangent;                 // of its log-probability
};

template <class T>
class Picker {
 public:
  explicit Picker(const LossJob& job)
      : per_row(job.picks.size),
        rows_(job.rows),
        classes_(job.classes.size),
        negated_(job.settings.negated),
        indices_(job, Role::indices),
        cotangents_(job, Role::pick_cotangent) {}

  // Those of `count` rows from `row` on, in order.
  [[nodiscard]] std::vector<Pick> find(int64_t row, int64_t count) const {
    if (per_row == 0) return {};
    std::vector<Pick> picks(count * per_row);
    for (int64_t lane = 0; lane < count; ++lane) {
      const auto offsets = offsets_at(rows_, row + lane);
      for (int64_t i = 0; i < per_row; ++i) picks[lane * per_row + i] = {offsets, lane, i, 0, 0};
    }
    read(indices_, picks, [this](Pick& pick, int64_t index) {
      pick.chosen = index >= 0 && index < classes_ ? index : -1;
    });
    if (cotangents_)
      read(cotangents_, picks,
           [this](Pick& pick, T g) { pick.cotangent = math::as_picked(g, negated_); });
    return picks;
  }

  // Leaves one pick of each class that a row chose, with the sum of their cotangents.
  [[nodiscard]] std::span<Pick> merge(std::span<Pick> picks) const {
    if (per_row > 1) {
      std::ranges::sort(picks, {},
                        [](const Pick& p) { return std::tuple(p.lane, p.chosen, p.number); });
    }
    size_t kept = 0;
    for (const Pick& pick : picks) {
      if (pick.chosen < 0) continue;
      Pick& last = picks[kept > 0 ? kept - 1 : 0];
      if (kept > 0 && last.lane == pick.lane && last.chosen == pick.chosen) {
        last.cotangent += pick.cotangent;
      } else {
        picks[kept++] = pick;
      }
    }
    return picks.first(kept);
  }

  const int64_t per_row;

 private:
  template <class Element, class Take>
  static void read(const Source<Element>& source, std::span<Pick> picks, Take take) {
    source.gather(picks, [&](const Pick& p) { return source.offset_of(p.row, p.number); }, take);
  }

  Dims rows_;
  int64_t classes_;
  bool negated_;
  Source<int64_t> indices_;
  Source<T> cotangents_;
};

}  // namespace ax::cpu
