// The forward pass of the losses.
#pragma once

#include "families/loss/kernels_rows.h"
#include "runtime/gpu/kernels/fold.h"

namespace ax {
namespace gpu {

struct LossBuffers {
  Input logits;
  Input second;  // the partial states, for the kernel that merges them
  Input indices;
  Input temperatures;
  Input first_states;  // of each row, for a second pass
  Output statistics;   // the states, if rows are read in parts or this is a first pass
  Output picks;
  Output summary;
};

struct LossScratch {
  FoldScratch<math::Softmax<float, false>> entropy;
  FoldScratch<math::Softmax<float, true>> weighted;
  FoldScratch<math::Divergence<float>> divergence;
  FoldScratch<math::JensenShannon<float>> jensen_shannon;
};

// `state`, with the words that change replaced by those of a stored one.
template <class S>
AX_FN S load_state(S state, Input states, int64_t number) {
  StateWords<S> words = {state};
  AX_UNROLL
  for (int i = 0; i < int(sizeof(S) / 4); ++i) {
    if (i < words_in(state))
      words.word[i] = load(states, Type::u32, number * kLossStateFields + i).low;
  }
  return words.state;
}

template <class S>
AX_FN void store_state(S state, Output states, int64_t number, Subgroup subgroup) {
  const StateWords<S> words = {state};
  AX_UNROLL
  for (int i = 0; i < int(sizeof(S) / 4); ++i) {
    if (subgroup.member != 0 || i >= words_in(state)) continue;
    store(states, Type::u32, number * kLossStateFields + i, Bits{words.word[i], 0u});
  }
}

template <class S>
AX_FN S start_row(S state, LossBuffers buffers, AX_PARAM LossParams& p, Subgroup subgroup) {
  return start(state, row_scale(buffers.temperatures, p, subgroup));
}

AX_FN math::JensenShannon<float> start_row(math::JensenShannon<float> state, LossBuffers buffers,
                                           AX_PARAM LossParams& p, Subgroup subgroup) {
  const math::Mixture<float> mixture = {
      load_state(state.mixture.rows, buffers.first_states, subgroup.row), shares_of(p)};
  return start(state, mixture);
}

template <class S>
struct Reading {
  S state;
};

template <class S, int R>
AX_FN Reading<S> take(Reading<S> reading, ClassRuns<R> runs, RunPlace) {
  return {step(reading.state, runs.logits, runs.second, reads_halves())};
}

// Every member of the subgroup must hold the statistics.
AX_FN void write_row(math::RowStatistics<float> row, LossBuffers buffers, AX_PARAM LossParams& p,
                     Subgroup subgroup, int span) {
  const StateWords<math::RowStatistics<float>> words = {row};
  const int fields = statistics_of(spec::loss());
  AX_UNROLL
  for (int i = 0; i < kStatisticsFields; i += 2) {
    if (subgroup.member != 0 || i >= fields) continue;
    store(buffers.statistics, Type::u64, (subgroup.row * fields + i) / 2,
          Bits{words.word[i], words.word[i + 1]});
  }
  if (subgroup.member == 0 && has_array(kSummarySlot)) {
    store(buffers.summary, Type::f32, subgroup.row, bits_of(row.summary));
  }
  if (!has_array(kIndicesSlot)) return;
  const Type type = type_at(kLogitsSlot);
  for (int64_t pick = subgroup.member; pick < p.picks; pick += span) {
    const int64_t chosen = picked_class(buffers.indices, p, subgroup, int(pick));
    const int64_t offset =
        subgroup.offsets.of[kLogitsSlot] + chosen * p.classes.stride[kLogitsSlot];
    const float x =
        chosen < 0 ? math::not_a_number() : to_float(load(buffers.logits, type, offset), type);
    const float log_p = math::log_probability(x, row.max, row.log_sum_exp,
                                              row_scale(buffers.temperatures, p, subgroup));
    store(buffers.picks, Type::f32, subgroup.row * p.picks + pick,
          bits_of(math::as_picked(log_p, spec::negated())));
  }
}

// Clearing a sum that nobody reads lets the compiler drop its arithmetic.
AX_FN math::Softmax<float, false> without_summary(math::Softmax<float, false> state) {
  state.moment = 0.0f;
  return state;
}

template <class S>
AX_FN S without_summary(S state) {
  return state;
}

template <int R, class S>
AX_FN void read_row(LossBuffers buffers, AX_PARAM LossParams& p, AX_GROUP FoldScratch<S>& scratch,
                    Position at) {
  const Subgroup subgroup = subgroup_of(p, p.span, p.parts, p.across != 0, at);
  S state = start_row(S{}, buffers, p, subgroup);
  if (subgroup.active) {
    state =
        along_row<R>(Reading<S>{state}, buffers.logits, buffers.second, p, subgroup, kLogitsSlot)
            .state;
  }
  if (!has_array(kSummarySlot)) state = without_summary(state);
  // The first SIMD group finishes the row of a whole threadgroup, and lets the others go.
  const int lanes = p.span < kSimdWidth ? p.span : kSimdWidth;
  state = fold_lanes(state, lanes);
  if (p.span == kThreads) {
    share_simd_groups(state, scratch, at.member);
    if (at.member >= kSimdWidth) return;
    state = fold_lanes(state_of_simd_group(scratch, at.member % kSimdGroups), kSimdGroups);
  }
  if (!subgroup.active) return;
  if (p.parts == 1 && !spec::is_first_pass())
    return write_row(finish(state), buffers, p, subgroup, lanes);
  store_state(state, buffers.statistics, subgroup.row * p.parts + subgroup.part, subgroup);
}

AX_FN void read_rows(LossBuffers buffers, AX_PARAM LossParams& p, AX_GROUP LossScratch& scratch,
                     Position at) {
  switch (spec::loss()) {
    case Loss::entropy: return read_row<kLossRuns>(buffers, p, scratch.entropy, at);
    case Loss::weighted: return read_row<kLossRuns / 2>(buffers, p, scratch.weighted, at);
    case Loss::jensen_shannon:
      return read_row<kLossRuns / 2>(buffers, p, scratch.jensen_shannon, at);
    default: return read_row<kLossRuns / 2>(buffers, p, scratch.divergence, at);
  }
}

// A SIMD group merges the parts of a row.
template <class S>
AX_FN void merge_row(LossBuffers buffers, AX_PARAM LossParams& p, Position at) {
  const Subgroup subgroup = subgroup_of(p, kSimdWidth, 1, false, at);
  S state = start_row(S{}, buffers, p, subgroup);
  for (int part = subgroup.member; subgroup.active && part < p.parts; part += kSimdWidth) {
    state = merge(state, load_state(state, buffers.second, subgroup.row * p.parts + part));
  }
  state = fold_lanes(state, kSimdWidth);
  if (!subgroup.active) return;
  if (spec::is_first_pass()) return store_state(state, buffers.statistics, subgroup.row, subgroup);
  write_row(finish(state), buffers, p, subgroup, kSimdWidth);
}

AX_FN void merge_rows(LossBuffers buffers, AX_PARAM LossParams& p, Position at) {
  switch (spec::loss()) {
    case Loss::entropy: return merge_row<math::Softmax<float, false>>(buffers, p, at);
    case Loss::weighted: return merge_row<math::Softmax<float, true>>(buffers, p, at);
    case Loss::jensen_shannon: return merge_row<math::JensenShannon<float>>(buffers, p, at);
    default: return merge_row<math::Divergence<float>>(buffers, p, at);
  }
}

}  // namespace gpu
}  // namespace ax
