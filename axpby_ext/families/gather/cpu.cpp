// The gather on the CPU. The list may have the indices' memory: each is read before it is replaced.
#include "families/gather/cpu.h"

#include <cstring>

#include "families/gather/cpu_places.h"
#include "families/gather/cpu_strips.h"
#include "families/gather/cpu_tasks.h"

namespace ax::cpu {
namespace {

// Where the picks come from: the table, or a strip's buffer.
struct Source {
  Elements elements;
  int slot;        // that has its lanes' offsets
  int64_t stride;  // along a lane
};

class GatherLoop {
 public:
  explicit GatherLoop(const GatherJob& job)
      : picks_(job.picks),
        length_(job.length),
        source_{Elements(*job.table), kTableSlot, job.axis[0].stride[kTableSlot]},
        list_(*job.list),
        indices_(job),
        fill_(job.fill) {
    const int threads = threads_for(volume(picks_));
    if (job.axis.size() > 1) {
      cells_ = job.cells;
      source_ = {source_.elements, kCellSlot, job.pitch};
    } else if (length_ > 0 && !(goes_by_rows(picks_) && picks_[0].stride[kTableSlot] == 1)) {
      strips_ = Strips::plan(job, kTableSlot, source_.elements, list_.item_size(), threads);
    }
    warms_lanes_ = !strips_ && cells_.empty() && is_worth_warming();
    tasks_ = strips_
                 ? Tasks(strips_->count(), threads, strips_->width() * length_ * list_.item_size())
                 : Tasks(volume(picks_), threads, 0);
  }

  void operator()() const {
    tasks_.run([this](int64_t begin, int64_t end, std::byte* buffer) {
      if (!strips_) return gather({picks_, begin, end}, source_);
      for (int64_t number = begin; number < end; ++number) gather_strip(*strips_, number, buffer);
    });
  }

 private:
  // Picks that will touch most of a contiguous lane find it sooner if it is first fetched in order.
  [[nodiscard]] bool is_worth_warming() const {
    const int64_t bytes = length_ * list_.item_size();
    return source_.stride == 1 && !crosses_lanes(picks_[0]) && bytes >= kPrefetchedBytes &&
           bytes <= limits::table_cache_bytes && picks_[0].size >= 2 * bytes / kCacheLine;
  }

  void gather_strip(const Strips& strips, int64_t number, std::byte* buffer) const {
    const Strips::Strip strip = strips.at(number);
    const Elements staged(buffer, list_.type);
    copy(source_.elements.sheet(strip.origin[kTableSlot], strips.lanes().stride[kTableSlot],
                                source_.stride),
         staged.sheet(0, 1, strip.width), strip.width, length_);
    gather(strip.all_picks(), {staged, kCellSlot, strip.width});
  }

  void gather(const Stretch& stretch, const Source& source) const {
    if (goes_by_rows(stretch.dims) && cells_.empty()) {
      return stretch.for_each_patch(kBlock * stretch.dims[0].size,
                                    [&](const Patch& patch) { copy_rows(patch, source); });
    }
    visit_size(list_.item_size(), [&]<class T>(T) {
      const auto* from = reinterpret_cast<const T*>(source.elements.data);
      stretch.for_each_patch(INT64_MAX, [&](const Patch& patch) {
        if (cells_.empty()) {
          copy_elements<T>(patch, source, [from](int64_t offset) { return from[offset]; });
        } else {
          copy_elements<T>(patch, source, [&](int64_t cell) {
            return from[offsets_at(cells_, cell)[kTableSlot]];
          });
        }
      });
    });
  }

  template <class T, class Read>
  void copy_elements(const Patch& patch, const Source& source, Read read) const {
    const Sheet to = list_.sheet(patch, kListSlot);
    indices_.for_each(patch, [&](int64_t r) {
      const int64_t lane = patch.row_start(r, source.slot);
      to.prefetch_after(r, patch.columns.size);
      if (warms_lanes_) warm(source.elements.at(lane), length_ * sizeof(T));
      return [row = to.row<T>(r), step = to.step, lane, across = patch.columns.stride[source.slot],
              along = source.stride, fill = static_cast<T>(fill_), read](int64_t c, int64_t place) {
        row[c * step] = place != kOutside ? read(lane + c * across + place * along) : fill;
      };
    });
  }

  [[gnu::always_inline]] static void warm(const std::byte* start, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(start + i);
  }

  void copy_rows(const Patch& patch, const Source& source) const {
    std::array<int64_t, kBlock> places;
    indices_.row_places(patch, places.data());
    const Sheet to = list_.sheet(patch, kListSlot);
    uint64_t fill = fill_;
    const auto source_of = [&](int64_t r) -> Sheet {
      if (places[r] == kOutside) return {reinterpret_cast<std::byte*>(&fill), to.item_size, 0, 0};
      const int64_t lane = patch.row_start(r, source.slot);
      return source.elements.sheet(lane + places[r] * source.stride,
                                   patch.columns.stride[source.slot], 0);
    };
    for (int64_t r = 0; r < patch.rows.size; ++r) {
      if (r + kRowsAhead < patch.rows.size)
        source_of(r + kRowsAhead).prefetch(0, patch.columns.size);
      to.prefetch_after(r, patch.columns.size);
      copy(source_of(r), {to.row(r), to.item_size, to.step, 0}, patch.columns.size, 1);
    }
  }

  Dims picks_;
  Dims cells_;  // only if no one stride goes along a lane: offsets are then those of cells at first
  int64_t length_;
  Source source_;
  Elements list_;
  Indices indices_;
  uint64_t fill_;
  bool warms_lanes_;
  std::optional<Strips> strips_;
  Tasks tasks_;
};

}  // namespace

void run(const GatherJob& job, const Queue& queue) { queue.dispatch(GatherLoop(job)); }

}  // namespace ax::cpu
