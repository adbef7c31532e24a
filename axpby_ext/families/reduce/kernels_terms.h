// The loops of reductions. One serves columns, narrow matrices, rows and whole arrays: they differ
// only in the shape of a team and in the way that vectors run.
#pragma once

#include "families/reduce/kernels_team.h"

namespace ax {
namespace gpu {

struct ReduceInputs {
  Input of[kReduceOperands];
  Bits uniform[kReduceOperands];  // loaded once, since MLX may keep a scalar in the host's memory
};

AX_CONST int kOperands = AX_IN_USE(spec::inputs(), kReduceOperands);

struct Loads {
  Run<Bits, kReduceRun> of[kOperands];
};

// `width` elements of each operand, from the term numbered `term` of the unit at `origin`.
template <class Index>
AX_FN Loads load_terms(ReduceInputs in, AX_PARAM ReduceParams& p, Offsets<Index> origin, Index term,
                       int width) {
  AX_PARAM WalkDim* reduced = p.dims + spec::rank();
  AX_PARAM WalkDim* along = spec::along_rows() ? reduced : p.dims;
  const Offsets<Index> inner = offsets_at(reduced, spec::reduced_rank(), term);
  Loads loads = {};
  AX_UNROLL
  for (int slot = 0; slot < kOperands; ++slot) {
    if (slot >= spec::inputs()) break;
    const Access access = access_at(slot);
    const Index offset = origin.of[slot] + inner.of[slot];
    if (access == Access::number) continue;
    if (access == Access::uniform) {
      loads.of[slot] = repeat<kReduceRun>(in.uniform[slot]);
    } else if (width == 1 || access == Access::repeated) {
      loads.of[slot] = repeat<kReduceRun>(load(in.of[slot], type_at(slot), offset));
    } else {
      loads.of[slot] = load_run<kReduceRun>(in.of[slot], type_at(slot), access == Access::vector,
                                            offset, Index(along->stride[slot]), kReduceRun);
    }
  }
  return loads;
}

AX_FN Bits term_of(const AX_THREAD Loads& loads, int k, AX_PARAM ReduceParams& p) {
  Arguments arguments;
  AX_UNROLL
  for (int slot = 0; slot < kOperands; ++slot) arguments.at[slot] = loads.of[slot].at[k];
  return map_element(arguments, p.numbers, 0u).at[0];
}

// Takes `count` loads, `gap` terms apart. All are issued before any is used; past the count they
// repeat the first, since a branch would make each wait for the one before.
template <class Index>
AX_FN States take_batch(States states, ReduceInputs in, AX_PARAM ReduceParams& p,
                        Offsets<Index> origin, Index term, Index gap, int count) {
  const int depth = spec::depth();
  const int width = spec::width();
  Loads loads[kStepTerms] = {};
  AX_UNROLL
  for (int j = 0; j < kStepTerms; ++j) {
    if (j < depth) loads[j] = load_terms(in, p, origin, term + (j < count ? j : 0) * gap, width);
  }
  count = count < depth ? count : depth;
  const bool one_result = width > unit_size();
  AX_UNROLL
  for (int k = 0; k < kReduceRun; ++k) {
    const int left = one_result ? count * kReduceRun - k * kStepTerms : count;
    if (k >= width || left <= 0) continue;
    math::Terms<Bits> terms = {{}, left < kStepTerms ? left : kStepTerms};
    AX_UNROLL
    for (int i = 0; i < kStepTerms; ++i) {
      const int n = k * kStepTerms + i;
      terms.at[i] =
          one_result ? term_of(loads[n / kReduceRun], n % kReduceRun, p) : term_of(loads[i], k, p);
    }
    if (one_result) {
      states.of[0] = step(states.of[0], terms);
    } else {
      states.of[k] = step(states.of[k], terms);
    }
  }
  return states;
}

template <class Index>
AX_FN State take_one(State state, ReduceInputs in, AX_PARAM ReduceParams& p, Offsets<Index> origin,
                     Index term) {
  const Loads loads = load_terms(in, p, origin, term, 1);
  return step(state, math::Terms<Bits>{{term_of(loads, 0, p)}, 1});
}

template <class Index>
AX_FN States take_part(States states, ReduceInputs in, AX_PARAM ReduceParams& p,
                       Place<Index> place) {
  const Offsets<Index> origin = offsets_at(p.dims, spec::rank(), place.unit * unit_size());
  Index row_start = 0;
  AX_UNROLL
  for (int slot = 0; slot < kOperands; ++slot) {
    if (slot >= spec::inputs()) break;
    if (access_at(slot) == Access::uniform) in.uniform[slot] = load(in.of[slot], type_at(slot), 0);
    if (slot == p.leader) row_start = origin.of[slot] + p.misalignment;
  }
  const bool ragged = spec::ragged() && spec::along_rows();
  const int step_terms = spec::width() / unit_size();
  const Index length = Index(p.dims[spec::rank()].size.value);
  const int head = ragged ? int(-row_start & (kReduceRun - 1)) : 0;
  const Index steps = ragged ? (length - head) / kReduceRun : Index(p.steps);

  const Index begin = place.part * Index(p.part_steps);
  const Index end = steps - begin > p.part_steps ? begin + Index(p.part_steps) : steps;
  const Index gap = Index(place.rows * step_terms);
  Index at = begin + place.row;
  if (spec::depth() == kStepTerms) {
    AX_NO_UNROLL
    for (; at + (kStepTerms - 1) * place.rows < end; at += kStepTerms * place.rows) {
      states = take_batch(states, in, p, origin, head + at * step_terms, gap, kStepTerms);
    }
  }
  if (at < end) {
    const int count = (int(end - at - 1) >> (p.team_bits - p.across_bits)) + 1;
    states = take_batch(states, in, p, origin, head + at * step_terms, gap, count);
  }
  if (ragged && place.part == 0) {
    AX_NO_UNROLL
    for (int i = place.row; i < length - steps * kReduceRun; i += place.rows) {
      const Index term = i < head ? Index(i) : i + steps * kReduceRun;
      states.of[0] = take_one(states.of[0], in, p, origin, term);
    }
  } else if (spec::ragged() && place.part == 0 && place.row == 0) {
    AX_UNROLL
    for (int k = 0; k < kReduceRun; ++k) {
      const Index column = place.unit * unit_size() + k;
      if (k >= unit_size() || column >= p.loose) continue;
      states.of[k] = take_one(states.of[k], in, p, offsets_at(p.dims, 1, column), steps);
    }
  }
  return states;
}

AX_FN States start_states() {
  const State empty = start_state();
  return {{empty, empty, empty, empty}};
}

template <class Index>
AX_FN void reduce_terms(ReduceInputs in, ReduceOutputs out, AX_PARAM ReduceParams& p,
                        AX_GROUP TeamScratch& scratch, Position at) {
  const Place<Index> place = place_of<Index>(p, at);
  if (place.part >= p.parts) return;
  States states = start_states();
  if (place.unit < p.units) states = take_part(states, in, p, place);
  fold_and_deliver(states, place, out, p, scratch);
}

// The second pass, whose steps are the parts of the first. Results are few, or it would have had
// one.
AX_FN void reduce_states(Input partials, ReduceOutputs out, AX_PARAM ReduceParams& p,
                         AX_GROUP TeamScratch& scratch, Position at) {
  const Place<int32_t> place = place_of<int32_t>(p, at);
  if (place.part >= p.parts) return;
  const int words = words_in(State{});
  const int steps = place.unit < p.units ? int(p.steps) : 0;
  States states = start_states();
  AX_NO_UNROLL
  for (int first = place.row; first < steps; first += kPartialsInFlight * place.rows) {
    State loaded[kPartialsInFlight] = {};
    AX_UNROLL
    for (int i = 0; i < kPartialsInFlight * kMaxStateFields; ++i) {
      const int part = first + i / kMaxStateFields * place.rows;
      const int w = i % kMaxStateFields;
      if (w >= words) continue;
      const int64_t index = (w * p.steps + (part < steps ? part : first)) * p.units + place.unit;
      loaded[i / kMaxStateFields].word[w] = load(partials, Type::u32, index).low;
    }
    AX_UNROLL
    for (int j = 0; j < kPartialsInFlight; ++j) {
      if (first + j * place.rows < steps) states.of[0] = merge(states.of[0], loaded[j]);
    }
  }
  fold_and_deliver(states, place, out, p, scratch);
}

}  // namespace gpu
}  // namespace ax
