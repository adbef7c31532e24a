#include "families/layer/cpu.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "families/layer/loops.h"
#include "runtime/cpu/pool.h"

namespace ax::cpu {
namespace {

// A task leaves a row of partial sums. With fewer rows those would weigh on memory, and with more
// they would lose accuracy.
constexpr int64_t kLeastRowsSummed = 32;
constexpr int64_t kMostRowsSummed = 256;

template <class W>
class LayerWork {
 public:
  LayerWork(const LayerJob& job, const Queue& queue)
      : norm_(job.norm),
        rope_(job.rope),
        rows_(job.rows),
        width_(job.width),
        kernels_(layer_loops()(type_of(*job.arrays[Part::input]))),
        item_size_(job.arrays[Part::input]->itemsize()),
        task_rows_(ceil_div(limits::thread_grain, job.width)) {
    for (size_t i = 0; i < data_.size(); ++i) {
      if (const mx::array* a = job.arrays.at(i)) data_.at(i) = memory_of(*a);
    }
    const bool sums = job.has(Part::weight_gradient) || job.has(Part::bias_gradient);
    if (sums) task_rows_ = std::clamp(task_rows_, kLeastRowsSummed, kMostRowsSummed);
    task_rows_ = round_up(task_rows_, job.rows_per_angle);
    job.make_partials(tasks(), queue);
    for (const Part part : {Part::weight_gradient, Part::bias_gradient}) {
      if (job.has(part)) data_[part] = memory_of((*job.partials)[part].value());
    }
    if (job.has(Part::offsets)) {
      to_position_ = converters()(type_of(*job.arrays[Part::offsets]), Type::i64);
      offset_size_ = job.arrays[Part::offsets]->itemsize();
    }
  }

  void operator()() {
    if (norm_.kind != Norm::none) gains_ = widened(Part::weight, norm_.weight_offset, 1);
    if (norm_.kind == Norm::layer) biases_ = widened(Part::bias, -0.0, -0.0);
    if (rope_.pairing != Pairing::none) find_rates();
    parallel_for(tasks(), threads_for(volume(rows_) * width_),
                 [this](int64_t task) { run_task(task); });
  }

 private:
  static std::byte* memory_of(const mx::array& a) {
    return const_cast<std::byte*>(a.data<std::byte>());
  }

  [[nodiscard]] int64_t tasks() const { return ceil_div(volume(rows_), task_rows_); }

  [[nodiscard]] std::vector<W> widened(Part part, double offset, W otherwise) const {
    std::vector<W> values(width_, otherwise);
    if (data_[part] != nullptr) kernels_.widen(data_[part], offset, values.data(), width_);
    return values;
  }

  [[nodiscard]] math::Sum<W> rate_of(int pair, const gpu::Rates& rates) const {
    const auto* freqs = reinterpret_cast<const W*>(data_[Part::freqs]);
    if constexpr (std::is_same_v<W, double>) {
      const double period =
          freqs != nullptr ? freqs[pair] : std::pow(rope_.base, 2.0 * pair / rope_.dims);
      return {rope_.scale * 2 * std::numbers::inv_pi / period, 0};
    } else {
      const math::Sum<float> unit = {rates.unit_high, rates.unit_low};
      return freqs != nullptr ? math::long_quotient(unit, freqs[pair])
                              : gpu::times_powers(unit, rates, pair, rates.bits);
    }
  }

  void find_rates() {
    const gpu::Rates rates = rope_.rates();
    for (int pair = 0; pair < rope_.dims / 2; ++pair) {
      const math::Sum<W> rate = rate_of(pair, rates);
      if (rope_.pairing == Pairing::neighbours) {
        high_.push_back(-rate.high);
        low_.push_back(-rate.low);
      }
      high_.push_back(rate.high);
      low_.push_back(rate.low);
    }
    high_.resize(round_up(std::ssize(high_), kPack));
    low_.resize(high_.size());
  }

  [[nodiscard]] int64_t position_at(const std::array<int64_t, kSlots>& at) const {
    alignas(8) std::byte given[kPack * 8] = {};
    uint64_t offsets[kPack] = {};
    if (data_[Part::offsets] != nullptr) {
      std::memcpy(to_position_ != nullptr ? static_cast<void*>(given) : offsets,
                  data_[Part::offsets] + at[slot_of(Part::offsets)] * offset_size_, offset_size_);
      if (to_position_ != nullptr) to_position_(given, offsets, kPack);
    }
    return static_cast<int64_t>(offsets[0] + rope_.first_position + at[slot_of(Part::position)]);
  }

  [[nodiscard]] W* cleared_sums(Part part, int64_t task) const {
    if (data_[part] == nullptr) return nullptr;
    W* sums = reinterpret_cast<W*>(data_[part]) + task * width_;
    std::fill_n(sums, width_, 0);
    return sums;
  }

  void run_task(int64_t task) const {
    const bool rotates = rope_.pairing != Pairing::none;
    std::vector<W> memory(rotates ? 2 * high_.size() + width_ : 0);
    W* cos = memory.data();
    W* sin = cos + high_.size();
    const LayerContext context = {width_,
                                  rope_.dims,
                                  norm_.kind,
                                  rope_.pairing,
                                  norm_.eps,
                                  gains_.data(),
                                  biases_.data(),
                                  cos,
                                  sin,
                                  sin + high_.size(),
                                  cleared_sums(Part::weight_gradient, task),
                                  cleared_sums(Part::bias_gradient, task)};
    const int64_t first = task * task_rows_;
    const int64_t end = std::min(first + task_rows_, volume(rows_));
    const Dim& inner = rows_[0];
    const bool inner_turns =
        inner.stride[slot_of(Part::position)] != 0 || inner.stride[slot_of(Part::offsets)] != 0;
    std::optional<int64_t> turned_to;
    for (int64_t number = first; number < end;) {
      std::array<int64_t, kSlots> at = offsets_at(rows_, number);
      const auto row = [&](Part part) { return data_[part] + at[slot_of(part)] * item_size_; };
      const int64_t count = std::min(end - number, inner.size - number % inner.size);
      for (int64_t k = 0; k < count; ++k) {
        if (rotates && (k == 0 || inner_turns) && turned_to != position_at(at)) {
          turned_to = position_at(at);
          kernels_.rotations(*turned_to, high_.data(), low_.data(), rope_.gain, cos, sin,
                             std::ssize(high_));
        }
        if (data_[Part::cotangent] == nullptr) {
          kernels_.forward(context, row(Part::input), row(Part::result));
        } else {
          kernels_.backward(context, row(Part::input), row(Part::cotangent), row(Part::result));
        }
        for (int slot = 0; slot < kSlots; ++slot) at[slot] += inner.stride[slot];
      }
      number += count;
    }
  }

  NormSettings norm_;
  RopeSettings rope_;
  Dims rows_;
  int64_t width_;
  LayerKernels kernels_;
  int64_t item_size_;
  int64_t task_rows_;
  ByRole<Part, std::byte*> data_{};  // for the two gradients, their partial sums
  Converter to_position_ = nullptr;
  int64_t offset_size_ = 0;
  std::vector<W> gains_;
  std::vector<W> biases_;
  std::vector<W> high_;
  std::vector<W> low_;
};

}  // namespace

void run(const LayerJob& job, const Queue& queue) {
  if (job.arrays[Part::input]->dtype() == mx::float64)
    return queue.dispatch(LayerWork<double>(job, queue));
  queue.dispatch(LayerWork<float>(job, queue));
}

}  // namespace ax::cpu
