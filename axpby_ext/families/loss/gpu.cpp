#include "families/loss/gpu.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace ax::gpu {
namespace {

static_assert(slot_of(Role::indices) == kIndicesSlot && slot_of(Role::gradient) == kGradientSlot);

// Classes that a thread should have before a row gets more threads: merging their states costs
// about as much as a dozen classes do.
constexpr int64_t kClassesPerThread = int64_t{kLossRun} * kLossRuns;

// The launch that merges a row's parts takes about as long as a subgroup does to read this many.
constexpr int64_t kPartsPerLaunch = 4;

// The fewest classes that repay the start of a thread which has a row's part to itself.
constexpr int64_t kMinClassesAcross = 2 * kClassesPerThread;

// One SIMD group merges a row's parts, and would take longer over more than their subgroups did.
constexpr int64_t kMaxParts = 16 * kSimdWidth;

class LossLaunch {
 public:
  LossLaunch(const LossJob& job, const Queue& queue)
      : job_(job),
        queue_(queue),
        lead_(array(Role::gradient) != nullptr ? Role::gradient : Role::logits) {
    params_.rows = volume(job.rows);
    params_.picks = static_cast<int32_t>(job.picks.size);
    params_.scale = static_cast<float>(job.settings.scale);
    params_.keep = static_cast<float>(job.keep());
    params_.spread = static_cast<float>(job.spread());
    params_.own_share = job.shares<float>()[0];
    params_.target_share = job.shares<float>()[1];
    params_.classes = walk_dim(job.classes);
    copy_dims(job.rows, params_.row_dims);
    params_.period = is_along_memory(lead_) ? period_of(lead_) : 1;
    params_.phase = phase_of(lead_) % params_.period;
    share_out();
    describe_buffers();
  }

  void forward() {
    const std::array results = {array(Role::statistics), array(Role::picks), array(Role::summary)};
    if (job_.settings.loss != Loss::jensen_shannon) return read(nullptr, results);
    mx::Shape shape = array(Role::statistics)->shape();
    shape.back() = kLossStateFields;
    const mx::array first_states = queue_.scratch(shape, mx::float32);
    constants_.loss = Loss::divergence;
    constants_.is_first_pass = true;
    read(nullptr, {&first_states});
    constants_.loss = Loss::jensen_shannon;
    constants_.is_first_pass = false;
    read(&first_states, results);
  }

  void backward() {
    const std::array result = {array(Role::gradient)};
    const std::array inputs = {array(Role::logits),
                               array(Role::second),
                               array(Role::indices),
                               array(Role::pick_cotangent),
                               array(Role::statistics),
                               array(Role::picks),
                               array(Role::summary_cotangent),
                               array(Role::temperature)};
    launch(loss_kernels::loss_gradient, inputs, result, threads());
    if (params_.picks <= 1) return;
    launch(loss_kernels::loss_picked_gradient, inputs, result, params_.rows * params_.picks);
  }

 private:
  // One pass over the rows.
  void read(const mx::array* first_states, const std::array<const mx::array*, 3>& results) {
    std::array inputs = {array(Role::logits), array(Role::second), array(Role::indices),
                         array(Role::temperature), first_states};
    if (params_.parts == 1) return launch(loss_kernels::loss_rows, inputs, results, threads());
    const int subgroups = static_cast<int>(params_.rows * params_.parts);
    const mx::array partials = queue_.scratch({subgroups, kLossStateFields}, mx::float32);
    const std::array<const mx::array*, 3> states = {&partials};
    launch(loss_kernels::loss_rows, inputs, states, threads());
    inputs[kSecondSlot] = &partials;
    launch(loss_kernels::loss_parts, inputs, results, params_.rows * kSimdWidth);
  }

  // An empty array has no memory to bind.
  [[nodiscard]] const mx::array* array(Role role) const {
    const mx::array* a = job_.arrays[role];
    return a != nullptr && a->size() != 0 ? a : nullptr;
  }

  [[nodiscard]] int64_t threads() const { return params_.rows * params_.parts * params_.span; }

  [[nodiscard]] bool is_along_memory(Role role) const {
    return job_.classes.stride[slot_of(role)] == 1;
  }

  [[nodiscard]] int period_of(Role role) const {
    return std::min(kLossRun, kVectorBytes / static_cast<int>(array(role)->itemsize()));
  }

  [[nodiscard]] int phase_of(Role role) const {
    return static_cast<int>(queue_.launcher.address(*array(role)) / array(role)->itemsize() %
                            period_of(role));
  }

  // Whether, in every row, this array's vectors start where the leading array's do.
  [[nodiscard]] bool keeps_step(Role role) const {
    if (!is_along_memory(role)) return false;
    const auto rows_agree = [&](int period, int other_slot, int other_phase) {
      return (phase_of(role) - other_phase) % period == 0 &&
             std::ranges::all_of(job_.rows, [&](const Dim& dim) {
               return (dim.stride[slot_of(role)] - (other_slot < 0 ? 0 : dim.stride[other_slot])) %
                          period ==
                      0;
             });
    };
    if (period_of(role) <= params_.period)
      return rows_agree(period_of(role), slot_of(lead_), params_.phase);
    const bool lead_is_aligned =
        params_.phase == 0 && std::ranges::all_of(job_.rows, [&](const Dim& dim) {
          return dim.stride[slot_of(lead_)] % params_.period == 0;
        });
    return lead_is_aligned && rows_agree(period_of(role), -1, 0);
  }

  // Where rows lie side by side in memory, neighbouring threads should take neighbouring rows.
  [[nodiscard]] bool rows_are_side_by_side() const {
    const Dim& rows = job_.rows[0];
    return std::abs(rows.stride[slot_of(Role::logits)]) == 1 && rows.size >= kSimdWidth;
  }

  // Gives each row a subgroup of threads, or if rows are few and long, several.
  void share_out() {
    const int64_t classes = job_.classes.size;
    const int64_t wanted = std::max<int64_t>(classes / kClassesPerThread, 1);
    params_.across = rows_are_side_by_side() ? 1 : 0;
    params_.span = params_.across != 0  ? 1
                   : wanted >= kThreads ? kThreads
                                        : static_cast<int>(std::bit_floor(static_cast<uint64_t>(
                                              std::min<int64_t>(wanted, kSimdWidth))));
    const int64_t shortest = params_.across != 0 ? kMinClassesAcross : limits::min_loss_part;
    // The gradient's parts need no merging, so there they are as many as can be.
    int64_t parts = ceil_div(classes, shortest);
    if (lead_ != Role::gradient) {
      const int64_t groups = limit_or(limits::min_loss_groups,
                                      power_at_most(kGroupsPerCore * queue_.hardware().cores));
      const int64_t enough = groups * kThreads / (params_.rows * params_.span);
      parts =
          parts <= kPartsPerLaunch ? 1 : std::clamp<int64_t>(enough, 1, std::min(parts, kMaxParts));
    }
    const int64_t length = round_up(ceil_div(classes, parts), params_.span * kClassesPerThread);
    params_.parts = static_cast<int32_t>(ceil_div(classes, length));
    params_.part_length = static_cast<int32_t>(std::min<int64_t>(length, INT32_MAX));
  }

  void describe_buffers() {
    constants_.loss = job_.settings.loss;
    constants_.of_second = job_.of_second;
    constants_.negated = job_.settings.negated;
    constants_.has_temperatures = array(Role::temperature) != nullptr;
    constants_.rank = job_.rows.size();
    for (const Role role : {Role::logits, Role::second, Role::indices, Role::gradient}) {
      if (array(role) == nullptr) continue;
      const bool vectors = role != Role::indices && keeps_step(role);
      constants_.describe_buffer(slot_of(role), type_of(*array(role)),
                                 vectors ? Access::vector : Access::strided);
    }
    if (array(Role::summary) != nullptr || array(Role::summary_cotangent) != nullptr) {
      constants_.describe_buffer(kSummarySlot, Type::f32, Access::dense);
    }
  }

  void launch(const EntryPoint& kernel, std::span<const mx::array* const> inputs,
              std::span<const mx::array* const> outputs, int64_t threads) {
    queue_.launch(kernel, constants_, inputs, outputs, params_, ceil_div(threads, kThreads));
  }

  const LossJob& job_;
  const Queue& queue_;
  Role lead_;
  LossConstants constants_;
  LossParams params_{};
};

}  // namespace

void run(const LossJob& job, const Queue& queue) {
  LossLaunch launch(job, queue);
  job.arrays[Role::gradient] != nullptr ? launch.backward() : launch.forward();
}

}  // namespace ax::gpu
