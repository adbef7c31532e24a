// The launch plans of the scatter.
#include <optional>

#include "families/gather/gpu_launch.h"

namespace ax::gpu {
namespace {

using namespace gather_kernels;

// An addition in device memory costs about as much as reading and writing this many cells.
constexpr int64_t kCellsPerAtomic = 16;

// A tile of a larger slice goes through all of the slice's picks: at most this many for each cell.
constexpr int64_t kMaxSkippedPicks = 4;

// If every index is the same, one band gets all rows: this bounds the time that it takes.
constexpr int64_t kMaxBandRows = 1 << 16;

class ScatterPlan {
 public:
  ScatterPlan(const ScatterJob& job, const Queue& queue)
      : job_(job), queue_(queue), sum_bytes_(job.out->itemsize() == 8 ? 8 : 4) {
    const Type type = sum_type(type_of(*job.out));
    const bool counts = is_integer(type) && type != Type::b8;
    domain_ = !counts ? type : sum_bytes_ == 8 ? Type::u64 : Type::u32;
  }

  void run() const {
    if (volume(job_.picks) == 0) return start(*job_.out);
    // A few picks should not rewrite all of an output that is already there.
    const bool sparse = job_.slice_picks() * kCellsPerAtomic < job_.slice_cells();
    if (sparse && job_.in_place && out_holds_sums()) return add(*job_.out, std::nullopt);
    const std::optional<Tiling> tiling = choose_tiling();
    if (tiling && tiling->shares == 1) return add(*job_.out, tiling);
    if (!tiling && bands_pay()) return add_in_bands();
    if (out_holds_sums()) {
      start(*job_.out);
      return add(*job_.out, tiling);
    }
    const mx::array sums =
        queue_.scratch(job_.out->shape(), domain_ == Type::f32 ? mx::float32 : mx::uint32);
    start(sums);
    add(sums, tiling);
    Dim all{static_cast<int64_t>(sums.size())};
    all.stride[kTableSlot] = all.stride[kCellSlot] = 1;
    convert(sums, {all}, *job_.out);
  }

 private:
  [[nodiscard]] bool out_holds_sums() const { return job_.out->itemsize() >= sizeof(uint32_t); }

  // Nothing if the picks are too many and their slice too large.
  [[nodiscard]] std::optional<Tiling> choose_tiling() const {
    const int64_t room = stage_bytes(queue_.hardware()) / sum_bytes_;
    if (job_.slice_cells() <= room) return tile_slices(job_, sum_bytes_, queue_.hardware());
    if (job_.slice_picks() <= kMaxSkippedPicks * room) return Tiling{room};
    return {};
  }

  // The queue may take more than is left, but only of a stage too small to matter.
  [[nodiscard]] int64_t band_bytes() const {
    const int64_t stage = stage_bytes(queue_.hardware());
    return std::max(stage - kQueueBytes, stage / 2);
  }

  [[nodiscard]] bool bands_pay() const {
    const Dims& picks = job_.picks_by_slice;
    if (!picks_whole_rows(picks) || picks[0].size != job_.pitch || job_.pitch < kBandThreads)
      return false;
    const int64_t rows = job_.slice_picks() / job_.pitch;
    const int64_t bands = ceil_div(job_.slice_cells() * sum_bytes_, band_bytes());
    const bool spread = bands * job_.slices >= plenty_of_groups(queue_.hardware()) ||
                        job_.slice_picks() <= bands * kMaxGroupPicks;
    // Passing over an index costs less than moving a byte. Sums in device memory are read and
    // written for every pick, and once more for every cell if they are not the output.
    const int64_t saved =
        2 * sum_bytes_ * (job_.slice_picks() + (out_holds_sums() ? 0 : job_.slice_cells()));
    return rows <= kMaxBandRows && spread && bands * rows <= saved;
  }

  [[nodiscard]] IndexingLaunch new_launch() const {
    IndexingLaunch launch(job_, queue_);
    launch.constants.sum_type = domain_;
    return launch;
  }

  void start(const mx::array& sums) const {
    if (&sums != job_.out || !job_.in_place) convert(*job_.table, job_.cells, sums);
  }

  void convert(const mx::array& from, const Dims& cells, const mx::array& to) const {
    IndexingLaunch launch = new_launch();
    launch.constants.clip = false;
    launch.walk_in_rounds(kCellWalk, cells, true);
    bind_cells(launch, from, to);
    launch.launch(scatter_convert_32, scatter_convert_64, kCellSlot);
  }

  void add(const mx::array& to, const std::optional<Tiling>& tiling) const {
    IndexingLaunch launch = new_launch();
    if (tiling) {
      launch.walk_tiles(*tiling, sum_bytes_);
      bind_cells(launch, *job_.table, to);
    } else {
      // Neighbouring threads should add to neighbouring cells.
      launch.walk_picks_in_strips(kCellSlot, sum_bytes_, !picks_whole_rows(job_.picks));
      launch.params.steps[kCellWalk] = volume(job_.cells);
      launch.arrays[kCellSlot] = &to;
    }
    launch.bind(kIndexSlot, *job_.indices, type_of(*job_.indices), kPickWalk);
    launch.bind(kListSlot, *job_.list, type_of(*job_.list), kPickWalk);
    tiling ? launch.launch(scatter_staged_32, scatter_staged_64, kCellSlot)
           : launch.launch(scatter_direct_32, scatter_direct_64, kCellSlot);
  }

  void add_in_bands() const {
    IndexingLaunch launch = new_launch();
    const bool in_runs = job_.pitch % kPickRun == 0 && job_.cells[0].size % kPickRun == 0;
    launch.walk(kPickWalk, job_.picks_by_slice, in_runs);
    launch.walk(kCellWalk, job_.cells, in_runs);
    const int64_t columns = kBandThreads * launch.width(kCellWalk);
    const int64_t places = std::max<int64_t>(band_bytes() / sum_bytes_ / columns, 1);
    launch.staged_bytes = places * columns * sum_bytes_;
    const int64_t strips = ceil_div(job_.pitch, columns);
    const int64_t bands = ceil_div(job_.length, places);
    launch.params.rows = {divisor(strips), divisor(bands), static_cast<int32_t>(places),
                          static_cast<int32_t>(job_.slice_picks() / job_.pitch)};
    launch.params.groups = strips * bands * job_.slices;
    bind_cells(launch, *job_.table, *job_.out);
    bind_row_indices(launch);
    launch.bind(kListSlot, *job_.list, type_of(*job_.list), kPickWalk);
    launch.launch(scatter_rows_32, scatter_rows_64, kCellSlot);
  }

  // Bands read the indices from row to row.
  void bind_row_indices(IndexingLaunch& launch) const {
    const Dims rows(job_.picks_by_slice.begin() + 1, job_.picks_by_slice.end());
    const bool vectors = !rows.empty() && rows[0].size % kPickRun == 0 &&
                         launch.params.rows.slice_rows % kPickRun == 0 &&
                         steps_in_vectors(rows, kIndexSlot, 0, kPickRun) &&
                         queue_.is_aligned(*job_.indices, kPickRun);
    launch.constants.describe_buffer(kIndexSlot, type_of(*job_.indices),
                                     vectors ? Access::vector : Access::strided);
    launch.arrays[kIndexSlot] = job_.indices;
  }

  void bind_cells(IndexingLaunch& launch, const mx::array& from, const mx::array& to) const {
    if (&from == job_.table && job_.from_zeros) {
      launch.constants.describe_buffer(kTableSlot, type_of(from), Access::number);
    } else {
      launch.bind(kTableSlot, from, type_of(from), kCellWalk);
    }
    launch.bind(kCellSlot, to, type_of(to), kCellWalk);
  }

  const ScatterJob& job_;
  const Queue& queue_;
  int sum_bytes_;
  Type domain_;
};

}  // namespace

void run(const ScatterJob& job, const Queue& queue) { ScatterPlan(job, queue).run(); }

}  // namespace ax::gpu
