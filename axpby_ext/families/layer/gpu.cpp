#include "families/layer/gpu.h"

#include <algorithm>
#include <bit>

namespace ax {

// The runs that a thread should have before a row gets more threads.
AX_LIMIT(layer_runs, 4)
// The floats that a thread may hold of a row, its cotangent and its column sums; and the most with
// which it has room to read ahead.
AX_LIMIT(max_held_floats, 192)
AX_LIMIT(max_floats_reading_ahead, 80)
// The rows that a subgroup takes, if there are enough to fill the GPU. They share the cost of
// starting.
AX_LIMIT(rows_per_subgroup, 4)
// Threadgroups that fill the GPU. Each leaves a row of partial sums, if there are any.
AX_LIMIT(layer_groups, kFromHardware)

}  // namespace ax

namespace ax::gpu {
namespace {

// So that a subgroup reads whole cache lines.
constexpr int64_t kLeastSpan = 8;

constexpr std::array kFeatureParts = {Part::input, Part::cotangent, Part::result, Part::weight,
                                      Part::bias};

class LayerLaunch {
 public:
  LayerLaunch(const LayerJob& job, const Queue& queue)
      : job_(job),
        queue_(queue),
        run_length_(kVectorBytes / static_cast<int>(job.arrays[Part::input]->itemsize())),
        sums_(int{job.has(Part::weight_gradient)} + int{job.has(Part::bias_gradient)}) {
    params_.rows = volume(job.rows);
    params_.first_position = job.rope.first_position;
    params_.width = static_cast<int32_t>(job.width);
    params_.dims = job.rope.dims;
    params_.share = static_cast<float>(1.0 / static_cast<double>(job.width));
    params_.eps = static_cast<float>(job.norm.eps);
    params_.weight_offset = static_cast<float>(job.norm.weight_offset);
    params_.gain = static_cast<float>(job.rope.gain);
    if (rotates()) params_.rates = job.rope.rates();
    copy_dims(job.rows, params_.row_dims);
    constants_.norm = job.norm.kind;
    constants_.pairing = job.rope.pairing;
    constants_.rotates_a_part = rotates() && job.rope.dims < job.width;
    constants_.rank = static_cast<int>(job.rows.size());
    constants_.wide = !fits_32_bits(job.rows);
    share_out_features();
    share_out_rows();
    describe_buffers();
  }

  void launch() const {
    job_.make_partials(params_.groups, queue_);
    const auto partials = [&](Part part) {
      const std::optional<mx::array>& matrix = (*job_.partials)[part];
      return matrix ? &*matrix : nullptr;
    };
    const auto& a = job_.arrays;
    const std::array inputs = {a[Part::input],  a[Part::cotangent], a[Part::offsets],
                               a[Part::weight], a[Part::bias],      a[Part::freqs]};
    const std::array outputs = {a[Part::result], partials(Part::weight_gradient),
                                partials(Part::bias_gradient)};
    queue_.launch(layer_kernels::layer_rows, constants_, inputs, outputs, params_, params_.groups);
  }

 private:
  [[nodiscard]] bool rotates() const { return job_.rope.pairing != Pairing::none; }

  // As place_of lays them out.
  [[nodiscard]] int64_t runs_in_row() const {
    if (job_.rope.pairing != Pairing::halves) return ceil_div(job_.width, run_length_);
    return 2 * (ceil_div(job_.rope.dims / 2, run_length_) +
                ceil_div(job_.width - job_.rope.dims, int64_t{2} * run_length_));
  }

  void share_out_features() {
    const int64_t all = runs_in_row();
    const int64_t wanted = rotates() ? 2 : limits::layer_runs;
    const int64_t threads = std::max(ceil_div(all, wanted), std::min(all / 2, kLeastSpan));
    const int64_t span = std::min<int64_t>(std::bit_ceil(static_cast<uint64_t>(threads)), kThreads);
    const int64_t needed = ceil_div(all, span);
    const int64_t floats = needed * run_length_ * (1 + int{job_.has(Part::cotangent)} + sums_);
    const bool fits = needed <= (rotates() ? 2 : kLayerRuns) && floats <= limits::max_held_floats;
    constants_.holds_row = fits;
    // A forward pass with more runs has enough loads in flight.
    constants_.reads_ahead = fits && floats <= limits::max_floats_reading_ahead &&
                             (needed <= 2 || job_.has(Part::cotangent));
    constants_.span = fits ? static_cast<int>(span) : kThreads;
    constants_.runs = static_cast<int>(fits && !rotates() ? needed : wanted);
    params_.sweeps =
        static_cast<int32_t>(ceil_div(all, int64_t{constants_.span} * constants_.runs));
  }

  void share_out_rows() {
    const int64_t subgroups = kThreads / constants_.span;
    const int64_t full = limit_or(limits::layer_groups, kGroupsPerCore * queue_.hardware().cores);
    // Sharing angles must not leave cores idle.
    int64_t rows_per_angle = job_.rows_per_angle;
    while (rows_per_angle > 1 && (job_.rows_per_angle % rows_per_angle != 0 ||
                                  params_.rows / rows_per_angle < full * subgroups / 2))
      --rows_per_angle;
    const int64_t turns = ceil_div(params_.rows, rows_per_angle * subgroups);
    const int64_t least = ceil_div(limits::rows_per_subgroup, rows_per_angle);
    const int64_t rounds =
        sums_ != 0 ? ceil_div(turns, full) : std::clamp<int64_t>(turns / full, 1, least);
    params_.groups = static_cast<uint32_t>(ceil_div(turns, rounds));
    params_.rows_per_angle = static_cast<int32_t>(rows_per_angle);
    params_.steps = static_cast<int32_t>(rounds * rows_per_angle);
    params_.row_stride = 1 + (params_.groups * subgroups - 1) * rows_per_angle;
  }

  [[nodiscard]] bool is_in_vectors(Part part) const {
    if (!job_.has(part)) return true;
    const bool walks = slot_of(part) < kSlots;
    return queue_.is_aligned(*job_.arrays[part], run_length_) &&
           (!walks || steps_in_vectors(job_.rows, slot_of(part), job_.rows.size(), run_length_));
  }

  void describe_buffers() {
    const int64_t halves = job_.rope.pairing == Pairing::halves ? job_.rope.dims / 2 : 0;
    const bool vectors =
        job_.width % run_length_ == 0 && halves % run_length_ == 0 &&
        std::ranges::all_of(kFeatureParts, [&](Part part) { return is_in_vectors(part); });
    for (int slot = 0; slot < slot_of(Part::count); ++slot) {
      if (const mx::array* a = job_.arrays.at(slot)) {
        constants_.describe_buffer(slot, type_of(*a), vectors ? Access::vector : Access::strided);
      }
    }
  }

  const LayerJob& job_;
  const Queue& queue_;
  int run_length_;
  int sums_;
  LayerConstants constants_;
  LayerParams params_{};
};

}  // namespace

void run(const LayerJob& job, const Queue& queue) { LayerLaunch(job, queue).launch(); }

}  // namespace ax::gpu
