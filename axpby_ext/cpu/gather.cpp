// The gather on the CPU. The list may have the indices' memory, so a patch is located before it is
// written.
#include "cpu/gather.h"

#include <cstring>

#include "cpu/gather_strips.h"
#include "cpu/gather_tasks.h"
#include "mlx/backend/cpu/encoder.h"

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
        locator_(job),
        fill_(job.fill) {
    const int threads = threads_for(volume(picks_));
    if (job.axis.size() > 1) {
      cells_ = job.cells;
      source_ = {source_.elements, kCellSlot, job.pitch};
    } else if (length_ > 0 && !goes_by_rows(picks_)) {
      strips_ = Strips::plan(job, kTableSlot, source_.elements, list_.item_size(), threads);
    }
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
  void gather_strip(const Strips& strips, int64_t number, std::byte* buffer) const {
    const Strips::Strip strip = strips.at(number);
    const Elements staged(buffer, list_.type);
    copy(source_.elements.sheet(strip.origin[kTableSlot], strips.lanes().stride[kTableSlot],
                                source_.stride),
         staged.sheet(0, 1, strip.width), strip.width, length_);
    gather(strip.all_picks(), {staged, kCellSlot, strip.width});
  }

  void gather(const Stretch& stretch, const Source& source) const {
    std::array<int64_t, kBlock> offsets;
    const bool by_rows = goes_by_rows(stretch.dims) && cells_.empty();
    stretch.for_each_patch(
        by_rows ? kBlock * stretch.dims[0].size : kBlock, [&](const Patch& patch) {
          locator_.locate(by_rows ? patch.heads() : patch, source.slot, source.stride,
                          offsets.data());
          if (by_rows) return copy_rows(patch, source, offsets.data());
          if (!cells_.empty()) find_cells(std::span(offsets).first(patch.size()));
          with_word_of_size(list_.item_size(), [&]<class T>(T) {
            copy_elements(patch, reinterpret_cast<const T*>(source.elements.data), offsets.data());
          });
        });
  }

  void find_cells(std::span<int64_t> offsets) const {
    for (int64_t& offset : offsets) {
      if (offset != kOutside) offset = offsets_at(cells_, offset)[kTableSlot];
    }
  }

  template <class T>
  void copy_elements(const Patch& patch, const T* from, const int64_t* offsets) const {
    const Sheet to = list_.sheet(patch, kListSlot);
    const int64_t columns = patch.columns.size;
    const auto fill = static_cast<T>(fill_);
    for (int64_t r = 0; r < patch.rows.size; ++r, offsets += columns) {
      to.prefetch_after(r, columns);
      T* row = to.row<T>(r);
      for (int64_t c = 0; c < columns; ++c) {
        row[c * to.step] = offsets[c] != kOutside ? from[offsets[c]] : fill;
      }
    }
  }

  void copy_rows(const Patch& patch, const Source& source, const int64_t* offsets) const {
    constexpr int64_t kRowsAhead = 8;
    const Sheet to = list_.sheet(patch, kListSlot);
    uint64_t fill = fill_;
    const Sheet filler{reinterpret_cast<std::byte*>(&fill), to.item_size, 0, 0};
    for (int64_t r = 0; r < patch.rows.size; ++r) {
      if (r + kRowsAhead < patch.rows.size && offsets[r + kRowsAhead] != kOutside) {
        __builtin_prefetch(source.elements.at(offsets[r + kRowsAhead]));
      }
      const int64_t step = patch.columns.stride[source.slot];
      copy(offsets[r] != kOutside ? source.elements.sheet(offsets[r], step, 0) : filler,
           {to.row(r), to.item_size, to.step, 0}, patch.columns.size, 1);
    }
  }

  Dims picks_;
  Dims cells_;  // only if no one stride goes along a lane: offsets are then those of cells at first
  int64_t length_;
  Source source_;
  Elements list_;
  Locator locator_;
  uint64_t fill_;
  std::optional<Strips> strips_;
  Tasks tasks_;
};

}  // namespace

void run(const GatherJob& job, const Queue& queue) {
  mx::cpu::get_command_encoder(queue.stream).dispatch(GatherLoop(job));
}

}  // namespace ax::cpu
