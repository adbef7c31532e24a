// The backward pass of the losses. The gradient may be the logits' buffer, so a thread loads its
// classes before it stores them, and the picked classes are written afterwards without the logits:
// a row's only pick by the same thread, and several by a second kernel.
#pragma once

#include "families/loss/kernels_rows.h"
#include "runtime/gpu/kernels/fold.h"

namespace ax {
namespace gpu {

struct GradientBuffers {
  Input logits;
  Input second;
  Input indices;
  Input pick_cotangent;
  Input statistics;
  Input picks;
  Input summary_cotangent;
  Input temperatures;
  Output gradient;
};

AX_FN float cotangent_of(GradientBuffers buffers, AX_PARAM LossParams& p, Subgroup subgroup,
                         int pick) {
  const int slot = kPickCotangentSlot;
  const float g =
      load_float(buffers.pick_cotangent, subgroup.offsets.of[slot] + pick * p.classes.stride[slot]);
  return math::as_picked(g, spec::negated());
}

// The sum of the cotangents of every `step`th pick that chose class `only`, or with -1, any class.
AX_FN math::KahanSum<float> sum_cotangents(GradientBuffers buffers, AX_PARAM LossParams& p,
                                           Subgroup subgroup, int step, int64_t only) {
  math::KahanSum<float> sum = {0.0f, 0.0f};
  if (!has_array(kIndicesSlot) || !subgroup.active) return sum;
  for (int64_t pick = subgroup.member % step; pick < p.picks; pick += step) {
    const int64_t chosen = picked_class(buffers.indices, p, subgroup, int(pick));
    const float cotangent = cotangent_of(buffers, p, subgroup, int(pick));
    if (only < 0 ? chosen >= 0 : chosen == only) sum = plus(sum, cotangent);
  }
  return sum;
}

AX_FN math::RowCoefficients<float> coefficients_of(GradientBuffers buffers, AX_PARAM LossParams& p,
                                                   Subgroup subgroup, float dpicks) {
  const int fields = statistics_of(spec::loss());
  StateWords<math::RowStatistics<float>> words = {};
  AX_UNROLL
  for (int i = 0; i < kStatisticsFields; ++i) {
    if (i < fields)
      words.word[i] = load(buffers.statistics, Type::u32, subgroup.row * fields + i).low;
  }
  const float dsummary =
      has_array(kSummarySlot) ? load_float(buffers.summary_cotangent, subgroup.row) : 0.0f;
  return {words.state, dsummary, dpicks, row_scale(buffers.temperatures, p, subgroup),
          shares_of(p)};
}

// `own` is the sum of the cotangents of the picks that chose the class.
AX_FN void write_picked(GradientBuffers buffers, AX_PARAM LossParams& p, Subgroup subgroup,
                        math::RowCoefficients<float> coefs, int pick, int64_t chosen, float own) {
  const float log_p =
      math::as_picked(load_float(buffers.picks, subgroup.row * p.picks + pick), spec::negated());
  store(buffers.gradient, type_at(kGradientSlot),
        subgroup.offsets.of[kGradientSlot] + chosen * p.classes.stride[kGradientSlot],
        bits_of(math::picked_gradient(spec::loss(), coefs, log_p, float(p.spread), own)));
}

struct Writing {
  math::RowCoefficients<float> coefs;
  float keep;
  Output row;
  int64_t stride;
  int chosen;  // by the row's only pick, or else -1
  bool wrote_chosen;
};

AX_FN void store_classes(Writing to, RunPlace place, int r, Run<Bits, kLossRun> run) {
  const Type type = type_at(kGradientSlot);
  if (access_at(kGradientSlot) != Access::vector) {
    AX_UNROLL
    for (int i = 0; i < kLossRun; ++i) {
      if (i < place.count) store(to.row, type, class_at(place, r, i) * to.stride, run.at[i]);
    }
  } else if (place.split) {
    AX_UNROLL
    for (int i = 0; i < kLossRun; i += kHalfRun) {
      const Run<Bits, kHalfRun> part = {{run.at[i], run.at[i + 1], run.at[i + 2], run.at[i + 3]}};
      store_vector(to.row, type, class_at(place, r, i), part);
    }
  } else {
    store_run(to.row, type, true, class_at(place, r, 0), place.count, run);
  }
}

template <int R>
AX_FN Writing take(Writing writing, ClassRuns<R> runs, RunPlace place) {
  AX_UNROLL
  for (int r = 0; r < R; ++r) {
    Run<Bits, kLossRun> result;
    AX_UNROLL
    for (int i = 0; i < kLossRun; ++i) {
      const float gradient = math::loss_gradient(
          spec::loss(), writing.coefs, runs.logits.at[r * kLossRun + i],
          runs.second.at[r * kLossRun + i], spec::of_second(), writing.keep, reads_halves());
      result.at[i] = bits_of(math::has_no_cotangent(writing.coefs) ? 0.0f : gradient);
    }
    store_classes(writing, place, r, result);
    AX_UNROLL
    for (int i = 0; i < kLossRun; i += kHalfRun) {
      const uint32_t past = uint32_t(writing.chosen) - uint32_t(class_at(place, r, i));
      writing.wrote_chosen =
          writing.wrote_chosen || past < uint32_t(count_before(place.count, i, kHalfRun));
    }
  }
  return writing;
}

AX_FN void write_gradient(GradientBuffers buffers, AX_PARAM LossParams& p, Position at) {
  const Subgroup subgroup = subgroup_of(p, p.span, p.parts, p.across != 0, at);
  const int lanes = p.picks <= 1 ? 1 : p.span < kSimdWidth ? p.span : kSimdWidth;
  const float dpicks = value_of(fold_lanes(sum_cotangents(buffers, p, subgroup, lanes, -1), lanes));
  if (!subgroup.active) return;
  const int64_t row = subgroup.offsets.of[kGradientSlot] * size_of(type_at(kGradientSlot));
  const bool one_pick = has_array(kIndicesSlot) && p.picks == 1;
  const int chosen = one_pick ? int(picked_class(buffers.indices, p, subgroup, 0)) : -1;
  const Writing writing = {coefficients_of(buffers, p, subgroup, dpicks),
                           p.keep,
                           buffers.gradient + row,
                           p.classes.stride[kGradientSlot],
                           chosen,
                           false};
  if (along_row<kLossRuns / 2>(writing, buffers.logits, buffers.second, p, subgroup, kGradientSlot)
          .wrote_chosen) {
    write_picked(buffers, p, subgroup, writing.coefs, 0, chosen, dpicks);
  }
}

// For rows with several picks, a thread for each. Of those that chose one class, the first writes
// its gradient.
AX_FN void write_picked_gradient(GradientBuffers buffers, AX_PARAM LossParams& p, Position at) {
  const Subgroup subgroup = subgroup_of(p, 1, p.picks, false, at);
  const int64_t chosen =
      subgroup.active ? picked_class(buffers.indices, p, subgroup, subgroup.part) : -1;
  if (chosen < 0) return;
  for (int pick = 0; pick < subgroup.part; ++pick) {
    if (picked_class(buffers.indices, p, subgroup, pick) == chosen) return;
  }
  const float dpicks = value_of(sum_cotangents(buffers, p, subgroup, 1, -1));
  const float own = value_of(sum_cotangents(buffers, p, subgroup, 1, chosen));
  write_picked(buffers, p, subgroup, coefficients_of(buffers, p, subgroup, dpicks), subgroup.part,
               chosen, own);
}

}  // namespace gpu
}  // namespace ax
