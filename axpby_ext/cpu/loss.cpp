// The losses on the CPU.
#include "cpu/float64.h"
// The overloads above must precede math/.
#include "cpu/loss.h"
#include "cpu/loss_panels.h"
#include "math/softmax.h"
#include "mlx/backend/cpu/encoder.h"

namespace ax::cpu {
namespace {

using Offsets = std::array<int64_t, kSlots>;

template <class T>
T* data_of(const LossJob& job, Role role) {
  const mx::array* array = job.arrays[role];
  return array != nullptr && array->size() != 0 ? const_cast<T*>(array->data<T>()) : nullptr;
}

// What the two passes share.
template <class T>
class Pass {
 protected:
  explicit Pass(const LossJob& job)
      : settings_(job.settings),
        fields_(statistics_of(job.settings.loss)),
        rows_(job.rows),
        panels_(job),
        kernels_(kernels().loss(job.settings.loss, kTypeOf<T>)),
        indices_(job, Role::indices),
        pick_count_(job.picks.size),
        statistics_(data_of<T>(job, Role::statistics)),
        picks_(data_of<T>(job, Role::picks)) {}

  // -1 if the index is out of range.
  [[nodiscard]] int64_t picked_class(const Offsets& row, int64_t pick) const {
    const int64_t index = indices_.at(row, pick);
    return index >= 0 && index < panels_.classes ? index : -1;
  }

  LossSettings settings_;
  int fields_;
  Dims rows_;
  Panels<T> panels_;
  LossKernels kernels_;
  Source<int64_t> indices_;
  int64_t pick_count_;
  T* statistics_;
  T* picks_;
};

template <class T>
class Forward : Pass<T> {
 public:
  explicit Forward(const LossJob& job) : Pass<T>(job), summary_(data_of<T>(job, Role::summary)) {}

  void operator()() const {
    this->panels_.for_each_row([this](int64_t row, int64_t count, int threads) {
      LaneFields<T> statistics;
      this->kernels_.finish(read(row, count, threads).data(), statistics.data());
      for (int64_t lane = 0; lane < count; ++lane) write(row + lane, statistics, lane);
    });
  }

 private:
  // Panels merge into parts and parts into the row, so that no sum has many terms.
  [[nodiscard]] LaneFields<T> read(int64_t row, int64_t count, int threads) const {
    const auto& panels = this->panels_;
    const auto merge = this->kernels_.merge;
    const auto read_part = [&](int64_t part, LaneFields<T>& state) {
      panels.for_each_panel(row, count, part, [&](const auto& panel, const auto& place) {
        const bool first = place.first % panels.part_length == 0;
        LaneFields<T> more;
        this->kernels_.read((first ? state : more).data(), panel.logits, panel.second, panel.n,
                            this->settings_.scale);
        if (!first) merge(state.data(), more.data());
      });
    };
    LaneFields<T> state;
    if (panels.parts() == 1) {
      read_part(0, state);
    } else {
      std::vector<LaneFields<T>> parts(panels.parts());
      parallel_for(panels.parts(), threads, [&](int64_t part) { read_part(part, parts[part]); });
      state = parts[0];
      for (size_t i = 1; i < parts.size(); ++i) merge(state.data(), parts[i].data());
    }
    for (int half = panels.are_short ? 0 : kPack / 2; half > 0; half /= 2) {
      LaneFields<T> other;
      for (int field = 0; field < kLossStateFields; ++field) {
        for (int lane = 0; lane < kPack; ++lane) other[field][lane] = state[field][lane ^ half];
      }
      merge(state.data(), other.data());
    }
    return state;
  }

  void write(int64_t row, const LaneFields<T>& statistics, int64_t lane) const {
    math::RowStatistics<T> own{};
    for (int i = 0; i < this->fields_; ++i)
      this->statistics_[row * this->fields_ + i] = statistics[i][lane];
    std::memcpy(&own, this->statistics_ + row * this->fields_, this->fields_ * sizeof(T));
    if (summary_ != nullptr) summary_[row] = own.summary;
    if (this->pick_count_ == 0) return;
    const Offsets offsets = offsets_at(this->rows_, row);
    for (int64_t pick = 0; pick < this->pick_count_; ++pick) {
      const int64_t chosen = this->picked_class(offsets, pick);
      const double x = chosen < 0 ? math::not_a_number() : this->panels_.logits.at(offsets, chosen);
      this->picks_[row * this->pick_count_ + pick] =
          (x - own.top) * static_cast<T>(this->settings_.scale) - own.log_total;
    }
  }

  T* summary_;
};

template <class T>
class Backward : Pass<T> {
 public:
  explicit Backward(const LossJob& job)
      : Pass<T>(job),
        of_second_(job.of_second),
        keep_(job.keep()),
        spread_(job.spread()),
        pick_cotangent_(job, Role::pick_cotangent),
        summary_cotangent_(data_of<T>(job, Role::summary_cotangent)),
        out_(data_of<std::byte>(job, Role::gradient)),
        out_size_(size_of(type_of(*job.arrays[Role::gradient]))),
        narrow_(kernels().converter(kTypeOf<T>, type_of(*job.arrays[Role::gradient]))) {}

  void operator()() const {
    const auto& panels = this->panels_;
    panels.for_each_row([&](int64_t row, int64_t count, int threads) {
      std::array<math::RowPull<T>, kPack> pulls;
      LaneFields<T> lanes;
      for (int64_t lane = 0; lane < kPack; ++lane) {
        pulls[lane] = lane < count ? pull_of(row + lane) : pulls[0];
        const auto fields = std::bit_cast<std::array<T, kPullFields>>(pulls[lane]);
        for (int i = 0; i < kPullFields; ++i) lanes[i][lane] = fields[i];
      }
      parallel_for(panels.parts(), threads, [&](int64_t part) {
        panels.for_each_panel(row, count, part, [&](const auto& panel, const auto& place) {
          write(lanes, panel, place);
        });
      });
      for (int64_t lane = 0; lane < count && this->pick_count_ > 0; ++lane)
        write_picked(row + lane, pulls[lane]);
    });
  }

 private:
  [[nodiscard]] math::RowPull<T> pull_of(int64_t row) const {
    math::RowPull<T> pull = {{},
                             summary_cotangent_ != nullptr ? summary_cotangent_[row] : 0,
                             0,
                             static_cast<T>(this->settings_.scale)};
    std::memcpy(&pull.row, this->statistics_ + row * this->fields_, this->fields_ * sizeof(T));
    const Offsets offsets = offsets_at(this->rows_, row);
    double sum = 0;
    for (int64_t pick = 0; pick < this->pick_count_; ++pick) {
      if (this->picked_class(offsets, pick) >= 0) sum += pick_cotangent_.at(offsets, pick);
    }
    pull.of_picks = static_cast<T>(sum);
    return pull;
  }

  void write(const LaneFields<T>& pulls, const typename Panels<T>::Panel& panel,
             const typename Panels<T>::Place& place) const {
    alignas(64) std::array<T, kBlock> gradient;
    alignas(64) std::array<T, kBlock> other;
    this->kernels_.gradient(pulls.data(), panel.logits, panel.second, gradient.data(), panel.n,
                            keep_, of_second_);
    const int64_t n = place.size();
    T* values = gradient.data();
    T* spare = other.data();
    if (this->panels_.are_short) {
      for (int64_t r = 0; r < kPack; ++r) {
        for (int64_t c = 0; c < place.classes; ++c)
          spare[r * place.classes + c] = values[c * kPack + r];
      }
      std::swap(values, spare);
    }
    std::byte* out = out_ + (place.row * this->panels_.classes + place.first) * out_size_;
    if (narrow_ != nullptr && n % kPack == 0) return narrow_(values, out, n);
    Block narrowed;
    if (narrow_ != nullptr) narrow_(values, narrowed.bytes, round_up(n, kPack));
    std::memcpy(out, narrow_ != nullptr ? static_cast<void*>(narrowed.bytes) : values,
                n * out_size_);
  }

  // Sorting the picks brings together those that chose one class.
  void write_picked(int64_t row, const math::RowPull<T>& pull) const {
    thread_local std::vector<std::pair<int64_t, int64_t>> order;
    const Offsets offsets = offsets_at(this->rows_, row);
    order.resize(this->pick_count_);
    for (int64_t pick = 0; pick < this->pick_count_; ++pick)
      order[pick] = {this->picked_class(offsets, pick), pick};
    std::ranges::sort(order);
    double own = 0;
    for (size_t i = 0; i < order.size(); ++i) {
      const auto [chosen, pick] = order[i];
      if (chosen < 0) continue;
      own += pick_cotangent_.at(offsets, pick);
      if (i + 1 < order.size() && order[i + 1].first == chosen) continue;
      const T gradient = math::picked_gradient<T>(
          this->settings_.loss, pull, this->picks_[row * this->pick_count_ + pick], spread_, own);
      convert_element(narrow_, &gradient, sizeof(T),
                      out_ + (row * this->panels_.classes + chosen) * out_size_, out_size_);
      own = 0;
    }
  }

  bool of_second_;
  double keep_;
  T spread_;
  Source<T> pick_cotangent_;
  const T* summary_cotangent_;
  std::byte* out_;
  int out_size_;
  Converter narrow_;
};

template <class T>
void dispatch(const LossJob& job, mx::Stream stream) {
  auto& encoder = mx::cpu::get_command_encoder(stream);
  job.arrays[Role::gradient] != nullptr ? encoder.dispatch(Backward<T>(job))
                                        : encoder.dispatch(Forward<T>(job));
}

}  // namespace

void run(const LossJob& job, const Queue& queue) {
  const bool wide = job.arrays[Role::statistics]->dtype() == mx::float64;
  wide ? dispatch<double>(job, queue.stream) : dispatch<float>(job, queue.stream);
}

}  // namespace ax::cpu
