// Lays rows of classes out as the panels that the loss kernels take. A long row fills all the lanes
// of many panels. Short rows share one panel, a lane each.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>

#include "families/loss/cpu_source.h"
#include "families/loss/loops.h"
#include "runtime/cpu/pool.h"

namespace ax::cpu {

template <class T>
using Lanes = std::array<T, kPack>;

// One number in each lane, for each field of a struct.
template <class T>
using LaneFields = std::array<Lanes<T>, kCoefficientFields>;

template <class T>
class Panels {
 public:
  // Some classes of one long row, or all the classes of up to kPack short ones.
  struct Place {
    int64_t row;
    int64_t rows;
    int64_t first;
    int64_t classes;

    [[nodiscard]] int64_t size() const { return rows * classes; }
  };

  struct Panel {
    alignas(64) std::array<std::array<T, kBlock>, 2> room;
    const T* logits;
    const T* second;
    int64_t n;
  };

  explicit Panels(const LossJob& job)
      : logits(job, Role::logits),
        rows(volume(job.rows)),
        classes(job.classes.size),
        are_short(classes * kPack <= kBlock),
        part_length(round_up(limits::min_loss_part, kBlock)),
        second_(job, Role::second),
        loss_(job.settings.loss),
        keep_(job.keep()),
        spread_(job.spread()) {}

  [[nodiscard]] int64_t parts() const { return ceil_div(classes, part_length); }

  // Calls `f` for each set of rows that share their panels: with the Panels to read them from, the
  // first row, the count, and the threads that it may use on their parts. The threads change
  // nothing in the arithmetic.
  template <class F>
  void for_each_row(F f) const {
    constexpr int64_t kTasksPerThread = 8;
    constexpr int64_t kClassesPerRow = 32;  // that cost as much as a row's statistics and picks
    const int threads = threads_for(rows * (classes + kClassesPerRow));
    const int64_t together = are_short ? kPack : 1;
    const bool few = parts() > 1 && rows < 2 * threads;
    const int64_t band = few ? 1 : std::min(rows_in_band(), ceil_div(rows, threads));
    if (band > 1) return for_each_band(band, threads, f);
    const int64_t share = round_up(ceil_div(rows, threads * kTasksPerThread), together);
    parallel_for(ceil_div(rows, share), few ? 1 : threads, [&](int64_t task) {
      const int64_t end = std::min((task + 1) * share, rows);
      for (int64_t row = task * share; row < end; row += together) {
        f(*this, row, std::min(together, end - row), few ? threads : 1);
      }
    });
  }

  // Calls `f` with each panel of a part of those rows, and its place.
  template <class F>
  void for_each_panel(int64_t row, int64_t count, int64_t part, F f) const {
    Panel panel;
    const int64_t end = std::min((part + 1) * part_length, classes);
    for (int64_t first = part * part_length; first < end; first += kBlock) {
      const Place place = {row, count, first, std::min(kBlock, end - first)};
      load(place, panel);
      f(panel, place);
    }
  }

  Source<T> logits;
  const int64_t rows;
  const int64_t classes;
  const bool are_short;
  const int64_t part_length;

 private:
  // Transposed rows are copied so many at a time, for whole cache lines to be used.
  [[nodiscard]] int64_t rows_in_band() const {
    constexpr int64_t kLineBytes = 64;
    constexpr int64_t kMaxBandBytes = 16 << 20;
    if (are_short || !(logits.is_transposed() || second_.is_transposed())) return 1;
    return std::min(kLineBytes, kMaxBandBytes / classes) / logits.item_size();
  }

  template <class F>
  void for_each_band(int64_t band, int threads, F f) const {
    std::atomic<int64_t> next = 0;
    parallel_for(threads, threads, [&](int64_t /*thread*/) {
      Panels own = *this;
      for (int64_t first = 0; (first = next.fetch_add(band)) < rows;) {
        const int64_t count = std::min(band, rows - first);
        own.logits.hold_band(first, count);
        own.second_.hold_band(first, count);
        for (int64_t row = first; row < first + count; ++row) f(own, row, 1, 1);
      }
    });
  }

  void load(const Place& place, Panel& panel) const {
    constexpr T kMasked = -std::numeric_limits<T>::infinity();
    const int64_t step = place.row * classes + place.first;
    const int64_t n = place.size();
    panel.n = are_short ? classes * kPack : round_up(n, kPack);
    panel.logits =
        arrange(logits.read(step, n, panel.room[0].data()), place, kMasked, panel.room[0].data());
    panel.second = panel.logits;
    if (loss_ == Loss::entropy) return;
    T* room = panel.room[1].data();
    const T* second = second_ ? second_.read(step, n, room) : room;
    if (!second_) {
      std::fill_n(room, n, spread_);
    } else if (spread_ != 0) {
      std::transform(second, second + n, room,
                     [this](T weight) { return keep_ * weight + spread_; });
      second = room;
    }
    panel.second = arrange(second, place, loss_ == Loss::weighted ? 0 : kMasked, room);
  }

  // Fills the lanes that have no class with `padding`. `values` may be `room`.
  const T* arrange(const T* values, const Place& place, T padding, T* room) const {
    const int64_t n = place.size();
    if (are_short) {
      std::array<T, kBlock> copy;
      std::copy_n(values, n, copy.begin());
      for (int64_t c = 0; c < classes; ++c) {
        for (int64_t r = 0; r < kPack; ++r)
          room[c * kPack + r] = r < place.rows ? copy[r * classes + c] : padding;
      }
      return room;
    }
    if (n % kPack == 0) return values;
    std::memmove(room, values, n * sizeof(T));
    std::fill(room + n, room + round_up(n, kPack), padding);
    return room;
  }

  Source<T> second_;
  Loss loss_;
  T keep_;
  T spread_;
};

}  // namespace ax::cpu
