// When a lane's elements lie far apart, every pick misses the cache. A strip is a few neighbouring
// lanes, copied to a buffer that stays in the cache for all of their picks.
#pragma once

#include <optional>

#include "families/gather/cpu_patch.h"

namespace ax::cpu {

class Strips {
 public:
  struct Strip {
    int64_t width;
    Offsets origin;  // of its first pick; the table's and the cells' are those of its first lane
    Dims picks;      // its cells are those of the buffer, which has a row for each place

    [[nodiscard]] Stretch all_picks() const;
  };

  // Strips across the lanes that are nearest in `slot`, if they would repay the copy. `memory` is
  // that slot's array, and an element takes `item_size` bytes in the buffer.
  static std::optional<Strips> plan(const Indexing& job, int slot, const Elements& memory,
                                    int item_size, int threads);

  [[nodiscard]] int64_t count() const { return volume(strips_); }
  [[nodiscard]] Strip at(int64_t number) const;

  // The most lanes in a strip.
  [[nodiscard]] int64_t width() const { return width_; }
  [[nodiscard]] const Dim& lanes() const { return picks_[across_]; }

 private:
  Dims picks_;         // of all strips that lie side by side
  size_t across_ = 0;  // the dimension of those that is cut into strips
  Dims strips_;
  int64_t width_ = 0;
  int64_t lead_ = 0;  // lanes missing from the first strip, so that the rest start on cache lines
};

}  // namespace ax::cpu
