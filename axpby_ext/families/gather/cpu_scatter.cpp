// The scatter on the CPU. A task owns some cells: it starts their sums from the table, goes through
// all picks that may fall among them, and writes them out. So no two threads add to one cell.
#include "families/gather/cpu.h"
#include "families/gather/cpu_strips.h"
#include "families/gather/cpu_sums.h"
#include "families/gather/cpu_tasks.h"

namespace ax::cpu {
namespace {

// Small slices are taken together, up to this fraction of the cache: about the first level.
constexpr int64_t kTilesInCache = 8;

// Passing over a pick that belongs to another task costs about as much as writing this many cells.
constexpr int64_t kCellsPerSkip = 16;

class ScatterLoop {
 public:
  explicit ScatterLoop(const ScatterJob& job)
      : cells_(job.cells),
        picks_(job.picks_by_slice),
        length_(job.length),
        pitch_(job.pitch),
        slices_(job.slices),
        slice_picks_(job.slice_picks()),
        table_(*job.table),
        out_(*job.out),
        sum_type_(sum_type(out_.type)),
        widen_(converters()(out_.type, sum_type_)),
        narrow_(converters()(sum_type_, out_.type)),
        uniform_(is_uniform(cells_, kTableSlot)),
        adder_(job) {
    const int threads = threads_for(volume(cells_) + volume(picks_));
    if (!uniform_ && !is_dense(cells_, kTableSlot)) copies_ = Tasks(volume(cells_), threads, 0);
    if (slice_picks_ > 0) strips_ = Strips::plan(job, kCellSlot, out_, size_of(sum_type_), threads);
    if (strips_) {
      tasks_ = Tasks(strips_->count(), threads, strips_->width() * length_ * size_of(sum_type_));
      return;
    }
    plan_tiles(threads);
    const int64_t tile_cells = tile_slices_ * tile_places_ * pitch_;
    tasks_ = Tasks(ceil_div(slices_, tile_slices_) * ceil_div(length_, tile_places_), threads,
                   widen_ != nullptr ? tile_cells * size_of(sum_type_) : 0);
  }

  void operator()() {
    if (copies_) {
      copies_->run([this](int64_t begin, int64_t end, std::byte*) { copy_table(begin, end); });
      table_ = out_;
    }
    tasks_.run([this](int64_t begin, int64_t end, std::byte* buffer) {
      for (int64_t number = begin; number < end; ++number) {
        strips_ ? run_strip(strips_->at(number), buffer) : run_tile(number, buffer);
      }
    });
  }

 private:
  // A tile is some whole slices, or a range of places in one.
  void plan_tiles(int threads) {
    const int64_t slice_cells = length_ * pitch_;
    const int64_t room = std::max<int64_t>(limits::table_cache_bytes / size_of(sum_type_), 1);
    tile_slices_ = std::clamp<int64_t>(room / kTilesInCache / slice_cells, 1,
                                       std::max<int64_t>(slices_ / threads, 1));
    const bool by_rows = goes_by_rows(picks_);
    const int64_t skips = by_rows ? slice_picks_ / picks_[0].size : slice_picks_;
    const int64_t affordable = slice_cells / (skips * kCellsPerSkip + 1);
    // Where the sums are in the cache anyway, reading the indices is most of the work.
    const int64_t for_threads = by_rows || slice_cells > room ? ceil_div(threads, slices_) : 1;
    const int64_t parts = std::max(std::min(ceil_div(slice_cells, room), affordable), for_threads);
    tile_places_ = ceil_div(length_, parts);
    if (tile_places_ < length_) tile_slices_ = 1;
  }

  void copy_table(int64_t begin, int64_t end) const {
    constexpr int64_t kRowsAtOnce = 128;  // of a transposed table
    Stretch{cells_, begin, end}.for_each_patch(kRowsAtOnce * cells_[0].size, [&](const Patch& p) {
      copy(table_.sheet(p, kTableSlot), out_.sheet(p, kCellSlot), p.columns.size, p.rows.size);
    });
  }

  void run_tile(int64_t number, std::byte* buffer) const {
    const int64_t parts = ceil_div(length_, tile_places_);
    const int64_t slice = number / parts * tile_slices_;
    const int64_t slices = std::min(tile_slices_, slices_ - slice);
    const int64_t place = number % parts * tile_places_;
    const int64_t first = (slice * length_ + place) * pitch_;
    const int64_t count = slices * std::min(tile_places_, length_ - place) * pitch_;
    const Elements sums(widen_ != nullptr ? buffer : out_.at(first), sum_type_);
    Stretch picks{picks_, slice * slice_picks_, (slice + slices) * slice_picks_};
    picks.origin[kCellSlot] = -first;
    start_sums(first, count, 1, sums);
    adder_.add(picks, {sums.data, count, pitch_, tile_places_ < length_});
    convert_rows(narrow_, sums, count, {out_.at(first), out_.type}, count, count, 1);
  }

  void run_strip(const Strips::Strip& strip, std::byte* buffer) const {
    const int64_t first = strip.origin[kCellSlot];
    const Elements sums(buffer, sum_type_);
    start_sums(first, strip.width, length_, sums);
    adder_.add(strip.all_picks(), {buffer, strip.width * length_, strip.width, false});
    convert_rows(narrow_, sums, strip.width, {out_.at(first), out_.type}, pitch_, strip.width,
                 length_);
  }

  // By now the table is one element or row-major.
  void start_sums(int64_t first, int64_t columns, int64_t rows, const Elements& sums) const {
    if (!uniform_) {
      return convert_rows(widen_, {table_.at(first), table_.type}, pitch_, sums, columns, columns,
                          rows);
    }
    uint64_t start = 0;
    convert_run(widen_, table_, {reinterpret_cast<std::byte*>(&start), sum_type_}, 1);
    repeat(&start, columns * rows, sums.item_size(), sums.data);
  }

  static void convert_rows(Converter convert, const Elements& from, int64_t from_pitch,
                           const Elements& to, int64_t to_pitch, int64_t columns, int64_t rows) {
    const Sheet source = from.sheet(0, 1, from_pitch);
    const Sheet target = to.sheet(0, 1, to_pitch);
    for (int64_t r = 0; r < rows; ++r) {
      source.prefetch_after(r, columns);
      target.prefetch_after(r, columns);
      convert_run(convert, {source.row(r), from.type}, {target.row(r), to.type}, columns);
    }
  }

  Dims cells_;
  Dims picks_;
  int64_t length_;
  int64_t pitch_;
  int64_t slices_;
  int64_t slice_picks_;
  Elements table_;
  Elements out_;
  Type sum_type_;
  Converter widen_;
  Converter narrow_;
  bool uniform_;
  Adder adder_;
  std::optional<Tasks> copies_;  // of a table that is not row-major, to the output
  std::optional<Strips> strips_;
  int64_t tile_slices_ = 1;
  int64_t tile_places_ = 1;
  Tasks tasks_;
};

}  // namespace

void run(const ScatterJob& job, const Queue& queue) { queue.dispatch(ScatterLoop(job)); }

}  // namespace ax::cpu
