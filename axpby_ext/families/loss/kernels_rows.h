// How a subgroup of threads goes along its part of a row of logits.
#pragma once

#include "families/loss/params.h"
#include "math/loss_gradient.h"
#include "runtime/gpu/kernels/memory.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

AX_FN bool has_array(int slot) { return access_at(slot) != Access::number; }

AX_FN bool reads_halves() {
  return is_half(type_at(kLogitsSlot)) &&
         (!has_target(spec::loss()) || is_half(type_at(kSecondSlot)));
}

AX_FN float load_float(Input from, int64_t index) {
  return math::from_bits(load(from, Type::f32, index).low);
}

struct Subgroup {
  bool active;  // a subgroup past the last row only keeps the others company
  int64_t row;
  int part;
  int member;
  Offsets<int64_t> offsets;
};

AX_FN Subgroup subgroup_of(AX_PARAM LossParams& p, int span, int parts, bool across, Position at) {
  const int64_t number = int64_t(at.group) * (kThreads / span) + at.member / span;
  const bool active = number < p.rows * parts;
  const int64_t period = across ? p.rows : parts;
  const int64_t turn = !active ? 0 : period == 1 ? number : number / period;
  const int64_t step = active ? number - turn * period : 0;
  const int64_t row = across ? step : turn;
  return {active, row, int(across ? turn : step), at.member % span,
          offsets_at(p.row_dims, spec::rank(), row)};
}

AX_FN float row_scale(Input temperatures, AX_PARAM LossParams& p, Subgroup subgroup) {
  return spec::has_temperatures() ? math::scale_of(load_float(temperatures, subgroup.row))
                                  : float(p.scale);
}

AX_FN math::Shares<float> shares_of(AX_PARAM LossParams& p) {
  return {p.own_share, p.target_share};
}

AX_FN Input row_of(Input array, Subgroup subgroup, int slot) {
  return has_array(slot) ? array + subgroup.offsets.of[slot] * size_of(type_at(slot)) : array;
}

// The class that a row's pick chooses, or -1 if its index is out of range.
AX_FN int64_t picked_class(Input indices, AX_PARAM LossParams& p, Subgroup subgroup, int pick) {
  const Type type = type_at(kIndicesSlot);
  const int64_t offset = subgroup.offsets.of[kIndicesSlot] + pick * p.classes.stride[kIndicesSlot];
  const int64_t index = to_integer(load(indices, type, offset), type);
  return uint64_t(index) < p.classes.size.value ? index : -1;
}

AX_CONST int kHalfRun = kLossRun / 2;

// R runs, `pitch` classes apart. Only a single run can have fewer than kLossRun classes.
struct RunPlace {
  int64_t first;
  int pitch;
  int count;
  bool split;  // each run is two halves, half the pitch apart
};

AX_FN int64_t class_at(RunPlace place, int r, int i) {
  const int gap = place.split ? place.pitch / 2 : kHalfRun;
  return place.first + r * place.pitch + i / kHalfRun * gap + i % kHalfRun;
}

AX_FN Run<Bits, kLossRun> load_classes(Input from, AX_PARAM LossParams& p, int slot, RunPlace place,
                                       int r) {
  const bool vectors = access_at(slot) == Access::vector;
  const int64_t stride = vectors ? 1 : p.classes.stride[slot];
  const int count = has_array(slot) ? place.count : 0;
  if (!place.split) {
    return load_run<kLossRun>(from, type_at(slot), vectors, class_at(place, r, 0) * stride, stride,
                              count);
  }
  Run<Bits, kLossRun> run;
  AX_UNROLL
  for (int first = 0; first < kLossRun; first += kHalfRun) {
    const Run<Bits, kHalfRun> part = load_run<kHalfRun>(
        from, type_at(slot), vectors, class_at(place, r, first) * stride, stride, count);
    AX_UNROLL
    for (int i = 0; i < kHalfRun; ++i) run.at[first + i] = part.at[i];
  }
  return run;
}

template <int R>
struct ClassRuns {
  math::Batch<float, R * kLossRun> logits;
  math::Batch<float, R * kLossRun> second;
};

template <int R>
AX_FN ClassRuns<R> load_classes(Input logits, Input second, AX_PARAM LossParams& p,
                                RunPlace place) {
  Run<Bits, kLossRun> raw[2][R];
  AX_UNROLL
  for (int i = 0; i < 2 * R; ++i) {
    const int slot = i % 2;
    raw[slot][i / 2] = load_classes(slot == kLogitsSlot ? logits : second, p, slot, place, i / 2);
  }
  const bool weighted = spec::loss() == Loss::weighted;
  ClassRuns<R> runs;
  AX_UNROLL
  for (int i = 0; i < R * kLossRun; ++i) {
    const bool real = i % kLossRun < place.count;
    const float x = to_float(raw[kLogitsSlot][i / kLossRun].at[i % kLossRun], type_at(kLogitsSlot));
    const float y = to_float(raw[kSecondSlot][i / kLossRun].at[i % kLossRun], type_at(kSecondSlot));
    runs.logits.at[i] = real ? x : -math::infinity();
    runs.second.at[i] = weighted ? (real ? math::fmadd(y, p.keep, p.spread) : 0.0f)
                                 : (real ? y : -math::infinity());
  }
  return runs;
}

// Gives `work` this thread's classes, through an overload of `take`. Whole rounds of R runs a
// thread go without a test; what is left at either end goes a run at a time.
template <int R, class Work>
AX_FN Work along_row(Work work, Input logits, Input second, AX_PARAM LossParams& p,
                     Subgroup subgroup, int lead) {
  const int64_t classes = int64_t(p.classes.size.value);
  const int64_t aligned = -(p.phase + subgroup.offsets.of[lead]) & (p.period - 1);
  const int64_t begin = aligned + int64_t(subgroup.part) * p.part_length;
  const int64_t end = begin + p.part_length < classes ? begin + p.part_length : classes;
  const Input x = row_of(logits, subgroup, kLogitsSlot);
  const Input y = row_of(second, subgroup, kSecondSlot);
  const int pitch = p.span * kLossRun;
  // A thread's run of float32 is two stores, each of which would fill half of every sector that its
  // SIMD group touches. Split runs fill them, but then the whole subgroup must take the round.
  const bool split = lead == kGradientSlot && access_at(lead) == Access::vector &&
                     size_of(type_at(lead)) * kHalfRun == kVectorBytes;
  const int lag = split ? subgroup.member * kHalfRun : 0;
  const int reach = (R - 1) * pitch + (split ? p.span - subgroup.member : 1) * kLossRun;
  int64_t first = begin + subgroup.member * kLossRun;
  AX_NO_UNROLL
  for (; first + reach <= end; first += R * pitch) {
    const RunPlace place = {first - lag, pitch, kLossRun, split};
    work = take(work, load_classes<R>(x, y, p, place), place);
  }
  // The last member has the least to do, so it takes the classes before the first vector.
  bool head = aligned > 0 && subgroup.part == 0 && subgroup.member == p.span - 1;
  AX_NO_UNROLL
  while (head || first < end) {
    const RunPlace place = {
        head ? 0 : first, 0,
        head ? count_before(classes, int64_t(0), int(aligned)) : count_before(end, first, kLossRun),
        false};
    work = take(work, load_classes<1>(x, y, p, place), place);
    first += head ? 0 : pitch;
    head = false;
  }
  return work;
}

}  // namespace gpu
}  // namespace ax
