#include "families/reduce/plan.h"

#include <algorithm>
#include <cstdlib>

#include "math/reducers.h"

namespace ax {
namespace {

// How far apart a dimension's elements are. One that stays in place goes outermost, since walking
// along it reads nothing new.
int64_t spacing(const Dim& dim, int slot) {
  return dim.size == 1 || dim.stride[slot] == 0 ? INT64_MAX : std::abs(dim.stride[slot]);
}

Dims in_memory_order(Dims dims, int slot) {
  std::ranges::stable_sort(dims, {}, [slot](const Dim& dim) { return spacing(dim, slot); });
  return collapse(dims);
}

int64_t bytes_read(const Dims& dims, const mx::array* operand, int slot) {
  auto bytes = static_cast<int64_t>(operand->itemsize());
  for (const Dim& dim : dims) bytes *= dim.stride[slot] != 0 ? dim.size : 1;
  return bytes;
}

}  // namespace

Reducer ReduceJob::reducer() const {
  const auto choose = [this](Reducer for_floats, Reducer for_signed, Reducer for_unsigned) {
    return accumulator == Type::i64   ? for_signed
           : accumulator == Type::u64 ? for_unsigned
                                      : for_floats;
  };
  using enum Reducer;
  if (accumulator == Type::c64) return sum_complex;
  switch (reduction) {
    case Reduction::sum:
    case Reduction::mean: return choose(sum, sum_integer, sum_integer);
    case Reduction::prod:
    case Reduction::factors: return choose(prod, prod_integer, prod_integer);
    case Reduction::min: return choose(min, min_signed, min_unsigned);
    case Reduction::max: return choose(max, max_signed, max_unsigned);
    case Reduction::all: return choose(all, all_integer, all_integer);
    case Reduction::any: return choose(any, any_integer, any_integer);
    case Reduction::logsumexp:
    case Reduction::softmax: return logsumexp;
    case Reduction::moments: return mean_and_moments;
    default: return moments;
  }
}

void plan_loop(ReduceJob& job, const mx::Shape& shape, std::span<const int> axes) {
  Slots walked{};
  std::ranges::copy(job.operands, walked.begin());
  const Dims all = broadcast_dims(shape, walked);
  for (int slot = 1; slot < job.program.inputs; ++slot) {
    if (bytes_read(all, walked[slot], slot) > bytes_read(all, walked[job.leader], job.leader))
      job.leader = slot;
  }
  Dims kept;
  Dims reduced;
  int64_t results = 1;
  for (int i = 0; i < std::ssize(all); ++i) {
    if (std::ranges::find(axes, -1 - i) != axes.end()) {
      reduced.push_back(all[i]);
    } else {
      kept.push_back(all[i]);
      kept.back().stride[kOutputSlot] = results;
      results *= all[i].size;
    }
  }
  job.terms = volume(reduced);
  if (job.terms == 0) {
    job.operands = {};
    job.kept = {{results, {}}};
    job.kept[0].stride[kOutputSlot] = 1;
    job.reduced = {{}};
    return;
  }
  job.kept = in_memory_order(kept, job.leader);
  job.reduced = in_memory_order(reduced, job.leader);
  job.along_rows =
      results == 1 || spacing(job.reduced[0], job.leader) < spacing(job.kept[0], job.leader);
}

bool rows_are_adjacent(const ReduceJob& job) {
  return job.kept.size() == 1 ||
         spacing(job.reduced[0], job.leader) <= spacing(job.kept[1], job.leader);
}

StateSize state_size(Reducer reducer, Type accumulator) {
  using V = float;
  using W = uint64_t;
#define AX_FIELDS_OF(name, ...) sizeof(__VA_ARGS__) / sizeof(V),
#define AX_INTEGER_FIELDS_OF(name, ...) sizeof(__VA_ARGS__) / sizeof(W),
  constexpr std::array kFields = {AX_FLOAT_REDUCERS(AX_FIELDS_OF) AX_INTEGER_REDUCERS(
      AX_INTEGER_FIELDS_OF) AX_COMPLEX_REDUCERS(AX_FIELDS_OF)};
  static_assert(std::ranges::max(kFields) == kMaxStateFields);
  const int field = accumulator == Type::c64 ? size_of(Type::f32) : size_of(accumulator);
  return {static_cast<int>(kFields[static_cast<size_t>(reducer)]) * field, field};
}

}  // namespace ax
