// The losses on the CPU.
#include "families/loss/cpu.h"

#include <cstring>

#include "families/loss/cpu_panels.h"
#include "families/loss/cpu_picks.h"
#include "math/jensen_shannon.h"

namespace ax::cpu {
namespace {

// Where a field of a struct of math/ stands among LaneFields.
#define AX_FIELD_OF(Struct, field) (offsetof(math::Struct<float>, field) / sizeof(float))
constexpr int kMax = AX_FIELD_OF(RowStatistics, max);
static_assert(kLogSumExpField == AX_FIELD_OF(RowStatistics, log_sum_exp));
static_assert(kTargetLogSumExpField == AX_FIELD_OF(RowStatistics, target_log_sum_exp));
static_assert(kSummaryField == AX_FIELD_OF(RowStatistics, summary));
constexpr int kDSummary = AX_FIELD_OF(RowCoefficients, dsummary);
constexpr int kDPicks = AX_FIELD_OF(RowCoefficients, dpicks);
constexpr int kScale = AX_FIELD_OF(RowCoefficients, scale);
constexpr int kShares = AX_FIELD_OF(RowCoefficients, shares);
constexpr int kMixtureShares = AX_FIELD_OF(Mixture, shares);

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
        panels_(job),
        kernels_(loss_loops()(job.settings.loss, kTypeOf<T>)),
        picker_(job),
        statistics_(data_of<T>(job, Role::statistics)),
        picks_(data_of<T>(job, Role::picks)),
        temperatures_(data_of<T>(job, Role::temperature)),
        shares_(job.shares<T>()) {}

  // Each lane's 1 / temperature. Those past the last row repeat the first.
  [[nodiscard]] Lanes<T> scales_of(int64_t row, int64_t count) const {
    Lanes<T> scales;
    scales.fill(static_cast<T>(settings_.scale));
    for (int64_t lane = 0; temperatures_ != nullptr && lane < kPack; ++lane) {
      scales[lane] = math::scale_of(temperatures_[row + (lane < count ? lane : 0)]);
    }
    return scales;
  }

  void put_shares(LaneFields<T>& fields, int first) const {
    fields[first].fill(shares_[0]);
    fields[first + 1].fill(shares_[1]);
  }

  // What the forward pass gives for a pick in the rows from `first_row` on.
  [[nodiscard]] T& result_of(int64_t first_row, const Pick& pick) const {
    return picks_[(first_row + pick.lane) * picker_.per_row + pick.number];
  }

  LossSettings settings_;
  int fields_;
  Panels<T> panels_;
  LossKernels kernels_;
  Picker<T> picker_;
  T* statistics_;
  T* picks_;
  const T* temperatures_;
  std::array<T, 2> shares_;
};

template <class T>
class Forward : Pass<T> {
 public:
  explicit Forward(const LossJob& job) : Pass<T>(job), summary_(data_of<T>(job, Role::summary)) {}

  void operator()() const {
    this->panels_.for_each_row(
        [this](const Panels<T>& panels, int64_t row, int64_t count, int threads) {
          const Lanes<T> scales = this->scales_of(row, count);
          const LaneFields<T> state =
              this->settings_.loss == Loss::jensen_shannon
                  ? read(this->kernels_, panels, row, count,
                         mixture_of(panels, row, count, scales, threads).data(), threads)
                  : read(this->kernels_, panels, row, count, &scales, threads);
          LaneFields<T> statistics;
          this->kernels_.finish(state.data(), statistics.data());
          write(row, count, scales, statistics);
        });
  }

 private:
  // The first pass of a Jensen-Shannon divergence. The second follows while the rows are cached.
  [[nodiscard]] LaneFields<T> mixture_of(const Panels<T>& panels, int64_t row, int64_t count,
                                         const Lanes<T>& scales, int threads) const {
    LaneFields<T> mixture =
        read(loss_loops()(Loss::divergence, kTypeOf<T>), panels, row, count, &scales, threads);
    // The lanes of a long row differ in their last bits, and its drift must be that of one.
    for (int field = 0; !panels.are_short && field < kMixtureShares; ++field) {
      mixture[field].fill(T{mixture[field][0]});
    }
    this->put_shares(mixture, kMixtureShares);
    return mixture;
  }

  // Panels merge into parts and parts into the row, so that no sum has many terms.
  [[nodiscard]] LaneFields<T> read(const LossKernels& kernels, const Panels<T>& panels, int64_t row,
                                   int64_t count, const Lanes<T>* given, int threads) const {
    const auto merge = kernels.merge;
    const auto read_part = [&](int64_t part, LaneFields<T>& state) {
      panels.for_each_panel(row, count, part, [&](const auto& panel, const auto& place) {
        const bool first = place.first % panels.part_length == 0;
        LaneFields<T> more;
        kernels.read((first ? state : more).data(), panel.logits, panel.second, panel.n, given);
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

  void write(int64_t row, int64_t count, const Lanes<T>& scales,
             const LaneFields<T>& statistics) const {
    for (int i = 0; i < this->fields_; ++i) {
      for (int64_t lane = 0; lane < count; ++lane) {
        this->statistics_[(row + lane) * this->fields_ + i] = statistics[i][lane];
      }
    }
    if (summary_ != nullptr) std::copy_n(statistics[kSummaryField].begin(), count, summary_ + row);
    const Source<T>& logits = this->panels_.logits;
    std::vector<Pick> picks = this->picker_.find(row, count);
    logits.gather(
        std::span(picks),
        [&](const Pick& pick) {
          return logits.offset_of(pick.row, std::max<int64_t>(pick.chosen, 0));
        },
        [&](const Pick& pick, double x) {
          const double below =
              pick.chosen < 0 ? math::not_a_number() : x - statistics[kMax][pick.lane];
          const auto log_p =
              static_cast<T>(below * scales[pick.lane] - statistics[kLogSumExpField][pick.lane]);
          this->result_of(row, pick) = math::as_picked(log_p, this->settings_.negated);
        });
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
        summary_cotangent_(data_of<T>(job, Role::summary_cotangent)),
        out_(data_of<std::byte>(job, Role::gradient)),
        out_size_(size_of(type_of(*job.arrays[Role::gradient]))),
        narrow_(converters()(kTypeOf<T>, type_of(*job.arrays[Role::gradient]))) {}

  void operator()() const {
    this->panels_.for_each_row([this](const Panels<T>& panels, int64_t row, int64_t count,
                                      int threads) {
      std::vector<Pick> picks = this->picker_.find(row, count);
      const LaneFields<T> coefs = coefficients_of(row, count, picks);
      const auto write_part = [&](int64_t part) {
        panels.for_each_panel(row, count, part, [&](const auto& panel, const auto& place) {
          write(coefs, panel, place);
        });
      };
      parallel_for(panels.parts(), threads, std::cref(write_part));
      const std::span<Pick> distinct = this->picker_.merge(picks);
      for (size_t i = 0; i < distinct.size(); i += kPack) {
        write_picked(row, coefs, distinct.subspan(i, std::min<size_t>(kPack, distinct.size() - i)));
      }
    });
  }

 private:
  // The lanes past the last row repeat the first, which a long row has in all of them.
  [[nodiscard]] LaneFields<T> coefficients_of(int64_t row, int64_t count,
                                              std::span<Pick> picks) const {
    std::array<double, kPack> dpicks{};
    for (const Pick& pick : picks) dpicks[pick.lane] += pick.chosen >= 0 ? pick.cotangent : 0;
    LaneFields<T> coefs{};
    for (int64_t lane = 0; lane < kPack; ++lane) {
      const int64_t own = lane < count ? lane : 0;
      for (int i = 0; i < this->fields_; ++i) {
        coefs[i][lane] = this->statistics_[(row + own) * this->fields_ + i];
      }
      if (summary_cotangent_ != nullptr) coefs[kDSummary][lane] = summary_cotangent_[row + own];
      coefs[kDPicks][lane] = static_cast<T>(dpicks[own]);
    }
    coefs[kScale] = this->scales_of(row, count);
    this->put_shares(coefs, kShares);
    return coefs;
  }

  void write(const LaneFields<T>& coefs, const typename Panels<T>::Panel& panel,
             const typename Panels<T>::Place& place) const {
    alignas(64) std::array<T, kBlock> gradient;
    alignas(64) std::array<T, kBlock> other;
    this->kernels_.gradient(coefs.data(), panel.logits, panel.second, gradient.data(), panel.n,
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

  // Up to a pack of picks, a lane each.
  void write_picked(int64_t row, const LaneFields<T>& row_coefs, std::span<Pick> picks) const {
    LaneFields<T> coefs = row_coefs;
    std::array<T, kPack> log_p{};
    std::array<T, kPack> gradients{};
    for (int64_t i = 0; i < std::ssize(picks); ++i) {
      for (int f = 0; f < kShares && picks[i].lane != i; ++f) {
        coefs[f][i] = row_coefs[f][picks[i].lane];
      }
      log_p[i] = math::as_picked(this->result_of(row, picks[i]), this->settings_.negated);
      gradients[i] = static_cast<T>(picks[i].cotangent);
    }
    this->kernels_.picked_gradient(coefs.data(), log_p.data(), spread_, gradients.data());
    visit_size(out_size_, [&]<class U>(U) {
      std::array<U, kPack> narrowed{};
      convert_pack(narrow_, gradients, narrowed);
      for (size_t i = 0; i < picks.size(); ++i) {
        const int64_t place = (row + picks[i].lane) * this->panels_.classes + picks[i].chosen;
        reinterpret_cast<U*>(out_)[place] = narrowed[i];
      }
    });
  }

  bool of_second_;
  double keep_;
  T spread_;
  const T* summary_cotangent_;
  std::byte* out_;
  int out_size_;
  Converter narrow_;
};

template <class T>
void dispatch(const LossJob& job, const Queue& queue) {
  job.arrays[Role::gradient] != nullptr ? queue.dispatch(Backward<T>(job))
                                        : queue.dispatch(Forward<T>(job));
}

}  // namespace

void run(const LossJob& job, const Queue& queue) {
  const bool wide = job.arrays[Role::statistics]->dtype() == mx::float64;
  wide ? dispatch<double>(job, queue) : dispatch<float>(job, queue);
}

}  // namespace ax::cpu
