// The launches of a reduction.
#include "families/reduce/gpu.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "families/reduce/gpu_subgroups.h"

namespace ax::gpu {
namespace {

class ReduceLaunch {
 public:
  ReduceLaunch(const ReduceJob& job, const Queue& queue)
      : job_(job),
        queue_(queue),
        out_(*job.results[0]),
        results_(volume(job.kept)),
        fold_(choose_fold(job)) {
    all_ = job.kept;
    all_.insert(all_.end(), job.reduced.begin(), job.reduced.end());
    if (fold_ > 1) {
      all_[0].size *= fold_;
      all_[1].size /= fold_;
      for (int64_t& stride : all_[1].stride) stride *= fold_;
      params_.loose = job.terms % fold_ * results_;
    }
    along_ = job.along_rows ? job.kept.size() : 0;
    std::ranges::transform(all_, params_.dims, walk_dim);
    params_.divisor = static_cast<float>(job.divisor());
    common_.reducer = job.reducer();
    common_.reduction = job.reduction;
    common_.rank = job.kept.size();
  }

  void operator()() {
    ReduceConstants terms = describe_loads();
    const int64_t unit = job_.along_rows ? 1 : terms.width;
    const int64_t units = results_ * fold_ / unit;
    const int64_t steps = job_.terms / fold_ / (terms.width / unit);
    const int64_t neighbours = job_.along_rows           ? 1
                               : rows_are_adjacent(job_) ? all_[0].size / unit
                                                         : units;
    const int64_t item = job_.terms == 0 ? 1 : size_of(type_of(*job_.operands[job_.leader]));
    const int words = state_size(job_.reducer(), job_.accumulator).bytes / 4;
    const Subgroup subgroup = choose_subgroup(
        {units, neighbours, steps, terms.width * item, words, fold_ > 1}, queue_.hardware());
    arrange(terms, subgroup, units, steps);
    terms.depth = choose_depth(subgroup, params_.part_steps);

    const EntryPoint& kernel =
        fits_32_bits(all_) ? reduce_kernels::reduce_32 : reduce_kernels::reduce_64;
    const int64_t parts = params_.parts * fold_;
    if (parts == 1) return launch(kernel, terms, Destination::results, job_.operands, job_.results);
    if (const auto word = fold_ == 1 ? start_for_atomics() : std::nullopt) {
      fill_results(*word);
      return launch(kernel, terms, Destination::atomics, job_.operands, job_.results);
    }

    const mx::array partials = queue_.scratch({words, int(parts), int(results_)}, mx::uint32);
    launch(kernel, terms, Destination::partials, job_.operands, {&partials});
    merge_partials(partials, parts);
  }

 private:
  [[nodiscard]] int misalignment(int slot) const {
    const mx::array& operand = *job_.operands[slot];
    return static_cast<int>(queue_.launcher.address(operand) / operand.itemsize() % kReduceRun);
  }

  [[nodiscard]] bool has_vectors(int slot) const {
    return all_[along_].size % kReduceRun == 0 && misalignment(slot) == 0 &&
           steps_in_vectors(all_, slot, along_, kReduceRun);
  }

  // Whether an operand's rows reach an aligned vector at the same term as the leader's do.
  [[nodiscard]] bool aligns_with_leader(int slot) const {
    return job_.reduced[0].stride[slot] == 1 && misalignment(slot) == misalignment(job_.leader) &&
           std::ranges::all_of(job_.kept, [&](const Dim& dim) {
             return (dim.stride[slot] - dim.stride[job_.leader]) % kReduceRun == 0;
           });
  }

  ReduceConstants describe_loads() {
    // Wider elements fill the bus one at a time, and a batch of their vectors would spill.
    const bool narrow =
        job_.terms > 0 && std::ranges::all_of(job_.operands, [](const mx::array* a) {
          return a == nullptr || a->itemsize() <= 4;
        });
    const bool aligned = narrow && has_vectors(job_.leader);
    ragged_ = narrow && !aligned && job_.along_rows && job_.reduced.size() == 1 &&
              job_.terms >= kSimdWidth * kReduceRun && aligns_with_leader(job_.leader);

    ReduceConstants terms = common_;
    spell(job_.program, job_.domain, terms, params_.numbers);
    terms.reduced_rank = job_.reduced.size();
    terms.width = aligned || ragged_ ? kReduceRun : 1;
    terms.along_rows = job_.along_rows;
    terms.ragged = ragged_ || params_.loose > 0;
    for (int slot = 0; slot < job_.program.inputs; ++slot) {
      if (job_.operands[slot] == nullptr) {
        terms.describe_buffer(slot, Type::f32, Access::number);
        continue;
      }
      const bool vectors = ragged_ ? aligns_with_leader(slot) : aligned && has_vectors(slot);
      const Access other = is_uniform(all_, slot)           ? Access::uniform
                           : all_[along_].stride[slot] == 0 ? Access::repeated
                                                            : Access::strided;
      terms.describe_buffer(slot, type_of(*job_.operands[slot]), vectors ? Access::vector : other);
    }
    // Only truths go from floats to an integer accumulator.
    const bool truths = is_integer(job_.accumulator) && !is_integer(job_.domain);
    terms.describe_buffer(kFirstOutput, truths ? Type::b8 : job_.accumulator, Access::number);
    params_.leader = job_.leader;
    params_.misalignment = ragged_ ? misalignment(job_.leader) : 0;
    return terms;
  }

  void arrange(ReduceConstants& constants, Subgroup subgroup, int64_t units, int64_t steps) {
    params_.units = units;
    params_.steps = steps;
    params_.part_steps =
        subgroup.parts == 1 ? steps
                            : round_up(ceil_div(steps, subgroup.parts), subgroup.rows * kStepTerms);
    params_.parts = subgroup.parts == 1 ? 1 : ceil_div(steps, params_.part_steps);
    params_.tiles = divisor(subgroup.tiles(units));
    params_.across_bits = std::countr_zero(static_cast<uint64_t>(subgroup.across));
    params_.subgroup_bits =
        std::countr_zero(static_cast<uint64_t>(subgroup.across * subgroup.rows));
    constants.whole_group = subgroup.is_whole_group();
  }

  // What every word of the results starts as, if parts can be combined with 32-bit atomics.
  [[nodiscard]] std::optional<uint32_t> start_for_atomics() const {
    const Type type = type_of(out_);
    if (type == Type::b8 && results_ % 4 == 0) {
      if (job_.reduction == Reduction::all) return 0x01010101;
      if (job_.reduction == Reduction::any) return 0;
    }
    if (type != Type::i32 && type != Type::u32) return {};
    if (job_.reduction == Reduction::sum) return 0;
    // A mapped term, or the extreme of a ragged row's empty part, may not fit the word.
    if (job_.program.only_function() != Map::identity || ragged_) return {};
    if (job_.reduction == Reduction::min) return type == Type::i32 ? INT32_MAX : UINT32_MAX;
    if (job_.reduction == Reduction::max) return type == Type::i32 ? uint32_t{1} << 31 : 0;
    return {};
  }

  void fill_results(uint32_t word) const {
    const FillParams params{static_cast<int64_t>(out_.nbytes() / sizeof(word)), word};
    queue_.launch(reduce_kernels::reduce_fill, BufferConstants{}, {},
                  std::span(job_.results).first(1), params, ceil_div(params.words, kThreads));
  }

  void merge_partials(const mx::array& partials, int64_t parts) {
    ReduceConstants states = common_;
    states.width = 1;
    arrange(states, choose_merging_subgroup(results_, parts), results_, parts);
    launch(reduce_kernels::reduce_partials, states, Destination::results, std::array{&partials},
           job_.results);
  }

  void launch(const EntryPoint& kernel, ReduceConstants constants, Destination destination,
              std::span<const mx::array* const> inputs,
              const std::array<const mx::array*, kMaxResults>& outputs) const {
    constants.destination = destination;
    const bool vectors = destination == Destination::results &&
                         steps_in_vectors(job_.kept, kOutputSlot, 0, kReduceRun);
    constants.describe_buffer(kResultSlot, type_of(out_),
                              vectors ? Access::vector : Access::strided);
    queue_.launch(kernel, constants, inputs, outputs, params_,
                  static_cast<int64_t>(params_.tiles.value) * params_.parts);
  }

  const ReduceJob& job_;
  const Queue& queue_;
  const mx::array& out_;
  int64_t results_;
  int64_t fold_;
  Dims all_;      // kept, then reduced
  size_t along_;  // the one of them that vectors run along
  bool ragged_ = false;
  ReduceConstants common_;
  ReduceParams params_{};
};

}  // namespace

void run(const ReduceJob& job, const Queue& queue) { ReduceLaunch(job, queue)(); }

}  // namespace ax::gpu
