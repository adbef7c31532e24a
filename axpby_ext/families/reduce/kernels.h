// The entry points of the reduce kernels. A dialect header must come first.
#pragma once

#include "families/map/kernels_apply.h"
#include "families/reduce/params.h"
#include "runtime/gpu/kernels/atomics.h"
#include "runtime/gpu/kernels/fold.h"
#include "runtime/gpu/kernels/walk.h"

// Combines parts of the reductions whose order cannot change the answer.

#define AX_SIGNED_ATOMIC(name, cuda_name)                                                        \
  AX_FN void atomic_signed_##name(AX_DEVICE uint32_t* word, uint32_t value) {                    \
    AX_PER_DIALECT(                                                                              \
        metal::atomic_fetch_##name##_explicit(reinterpret_cast<device metal::atomic_int*>(word), \
                                              int32_t(value), metal::memory_order_relaxed),      \
        cuda_name(reinterpret_cast<int32_t*>(word), int32_t(value)), );                          \
  }

namespace ax {
namespace gpu {

AX_ATOMIC(and, atomicAnd)
AX_SIGNED_ATOMIC(min, atomicMin)
AX_SIGNED_ATOMIC(max, atomicMax)

// Results are 32-bit integers, or bools that fill whole words.
AX_FN void combine_atomically(Output out, int64_t offset, uint32_t value) {
  const Reduction reduction = spec::reduction();
  const Type type = type_at(kResultSlot);
  AX_DEVICE uint32_t* word =
      reinterpret_cast<AX_DEVICE uint32_t*>(out) + offset * size_of(type) / 4;
  const uint32_t bit = 1u << (offset % 4 * 8);
  if (reduction == Reduction::any && value != 0u) atomic_or(word, bit);
  if (reduction == Reduction::all && value == 0u) atomic_and(word, ~bit);
  if (reduction == Reduction::sum) atomic_add(word, value);
  if (reduction == Reduction::min && type == Type::u32) atomic_min(word, value);
  if (reduction == Reduction::max && type == Type::u32) atomic_max(word, value);
  if (reduction == Reduction::min && type == Type::i32) atomic_signed_min(word, value);
  if (reduction == Reduction::max && type == Type::i32) atomic_signed_max(word, value);
}

}  // namespace gpu
}  // namespace ax

// The reducer that spec::reducer() names, behind one type, so that the loops are written and
// compiled once for all of them. Specialising removes the switches and the unused words.

#define AX_SWITCH_ON_REDUCER(float_case, integer_case, complex_case) \
  typedef float V;                                                   \
  typedef uint64_t W;                                                \
  switch (spec::reducer()) {                                         \
    default:                                                         \
      AX_FLOAT_REDUCERS(float_case)                                  \
      AX_INTEGER_REDUCERS(integer_case)                              \
      AX_COMPLEX_REDUCERS(complex_case)                              \
  }
#define AX_FOR_REDUCER(each_case) AX_SWITCH_ON_REDUCER(each_case, each_case, each_case)

namespace ax {
namespace gpu {

struct State {
  uint32_t word[kMaxStateFields];
};

template <class S>
union StateAs {
  State state;
  S typed;
};

template <class S>
AX_FN S typed(State state) {
  const StateAs<S> both = {state};
  return both.typed;
}

template <class S>
AX_FN State erased(S typed_state) {
  StateAs<S> both = {};
  both.typed = typed_state;
  return both.state;
}

#define AX_WORDS_CASE(name, ...) \
  case Reducer::name: return int(sizeof(__VA_ARGS__) / 4);
AX_SWITCH int words_in(State){AX_FOR_REDUCER(AX_WORDS_CASE)}
#define AX_START_CASE(name, ...) \
  case Reducer::name: return erased(math::start(__VA_ARGS__{}));
AX_SWITCH State start_state(){AX_FOR_REDUCER(AX_START_CASE)}

#define AX_MERGE_CASE(name, ...) \
  case Reducer::name: return erased(math::merge(typed<__VA_ARGS__>(a), typed<__VA_ARGS__>(b)));
AX_SWITCH State merge(State a, State b){AX_FOR_REDUCER(AX_MERGE_CASE)}

#define AX_STEP_CASE(terms, name, ...) \
  case Reducer::name: return erased(math::step(typed<__VA_ARGS__>(state), terms));
#define AX_FLOAT_STEP(...) AX_STEP_CASE(floats, __VA_ARGS__)
#define AX_INTEGER_STEP(...) AX_STEP_CASE(integers, __VA_ARGS__)
#define AX_COMPLEX_STEP(...) AX_STEP_CASE(pairs, __VA_ARGS__)
AX_SWITCH State step(State state, math::Terms<Bits> x) {
  math::Terms<float> floats = {{}, x.count};
  math::Terms<uint64_t> integers = {{}, x.count};
  math::Terms<Complex<float>> pairs = {{}, x.count};
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    floats.at[i] = to_float(x.at[i], Type::f32);
    integers.at[i] = uint64_t(to_integer(x.at[i], Type::u64));
    pairs.at[i] = to_complex(x.at[i], Type::c64);
  }
  AX_SWITCH_ON_REDUCER(AX_FLOAT_STEP, AX_INTEGER_STEP, AX_COMPLEX_STEP)
}

AX_FN Bits result_bits(float x) { return bits_for(x, type_at(kResultSlot)); }
AX_FN Bits result_bits(uint64_t n) { return bits_of(int64_t(n)); }
AX_FN Bits result_bits(Complex<float> z) { return bits_of(z); }

template <class V>
AX_FN math::Results<Bits> result_bits(math::Results<V> results) {
  return {{result_bits(results.of[0]), result_bits(results.of[1]), result_bits(results.of[2])}};
}

// The results, ready to store.
#define AX_FINISH_CASE(name, ...) \
  case Reducer::name:             \
    return result_bits(math::finish(typed<__VA_ARGS__>(state), spec::reduction(), divisor));
AX_SWITCH math::Results<Bits> finish(State state, float divisor){AX_FOR_REDUCER(AX_FINISH_CASE)}

// Where a thread stands in a reduction (see ReduceParams), and how its subgroup's states come
// together and leave.

// The results in a unit, for each of which a thread has a state.
AX_FN int unit_size() {
  return spec::along_rows() ? 1 : spec::width();
}

struct States {
  State of[kReduceRun];
};

struct ReduceOutputs {
  Output of[kMaxResults];
};

struct SubgroupScratch {
  uint32_t word[kSimdGroups][kSimdWidth * kReduceRun];
};

template <class Index>
struct Place {
  Index first_unit;  // of the threadgroup
  Index unit;        // may be past the last
  Index part;        // may be past the last
  int row;           // among the threads that share the unit
  int rows;
  int member;
};

template <class Index>
AX_FN Place<Index> place_of(AX_PARAM ReduceParams& p, Position at) {
  const Index part = divide(Index(at.group), p.tiles);
  const Index tile = Index(at.group) - part * Index(p.tiles.value);
  const int rows = 1 << (p.subgroup_bits - p.across_bits);
  const int across = at.member & ((1 << p.across_bits) - 1);
  const Index first = tile * ((kThreads >> p.subgroup_bits) << p.across_bits);
  return {first, first + ((at.member >> p.subgroup_bits) << p.across_bits) + across,
          part,  (at.member >> p.across_bits) & (rows - 1),
          rows,  at.member};
}

// Sends on the states of `count` neighbouring results, from the one numbered `first` in the walk.
template <class Index>
AX_FN void deliver(States states, int count, Index first, Index part, ReduceOutputs out,
                   AX_PARAM ReduceParams& p) {
  const Destination destination = spec::destination();
  const int words = words_in(State{});
  if (destination == Destination::partials) {
    const int64_t results = p.units * unit_size();
    AX_UNROLL
    for (int i = 0; i < kReduceRun * kMaxStateFields; ++i) {
      const int k = i % kReduceRun;
      const int w = i / kReduceRun;
      if (k >= count || w >= words) continue;
      store(out.of[0], Type::u32, (w * p.parts + part) * results + first + k,
            Bits{states.of[k].word[w], 0u});
    }
    return;
  }
  const Index offset = offsets_at(p.dims, spec::rank(), first).of[kMaxOperands];
  const Index stride = Index(p.dims[0].stride[kMaxOperands]);
  Run<Bits, kReduceRun> runs[kMaxResults] = {};
  AX_UNROLL
  for (int k = 0; k < kReduceRun; ++k) {
    if (k >= count) continue;
    const math::Results<Bits> results = finish(states.of[k], p.divisor);
    AX_UNROLL
    for (int r = 0; r < kMaxResults; ++r) runs[r].at[k] = results.of[r];
  }
  const Type type = type_at(kResultSlot);
  AX_UNROLL
  for (int r = 0; r < kMaxResults; ++r) {
    if (r >= results_of(spec::reduction())) continue;
    if (count == kReduceRun && access_at(kResultSlot) == Access::vector) {
      store_vector(out.of[r], type, offset, runs[r]);
      continue;
    }
    AX_UNROLL
    for (int k = 0; k < kReduceRun; ++k) {
      if (k >= count) continue;
      if (destination == Destination::atomics) {
        combine_atomically(out.of[r], offset + k * stride, runs[r].at[k].low);
      } else {
        store(out.of[r], type, offset + k * stride, runs[r].at[k]);
      }
    }
  }
}

// The first `results` threads each get one result's state, from those that the SIMD groups hold. It
// passes through threadgroup memory a word at a time, to leave the rest of it to the cache.
AX_FN State fold_simd_groups(States states, int results, AX_GROUP SubgroupScratch& scratch,
                             int member) {
  const int first = member % kSimdWidth * unit_size();
  State parts[kSimdGroups] = {};
  AX_UNROLL
  for (int w = 0; w < kMaxStateFields; ++w) {
    if (w >= words_in(State{})) continue;
    if (w > 0) barrier();
    AX_UNROLL
    for (int k = 0; k < kReduceRun; ++k) {
      if (k >= unit_size() || first >= results) continue;
      scratch.word[member / kSimdWidth][first + k] = states.of[k].word[w];
    }
    barrier();
    AX_UNROLL
    for (int g = 0; g < kSimdGroups; ++g) {
      if (member < results) parts[g].word[w] = scratch.word[g][member];
    }
  }
  if (member >= results) return parts[0];
  return merge(merge(merge(parts[0], parts[1]), merge(parts[2], parts[3])),
               merge(merge(parts[4], parts[5]), merge(parts[6], parts[7])));
}

// Every thread of the threadgroup must call it.
template <class Index>
AX_FN void fold_and_deliver(States states, Place<Index> place, ReduceOutputs out,
                            AX_PARAM ReduceParams& p, AX_GROUP SubgroupScratch& scratch) {
  AX_NO_UNROLL
  for (int mask = 1 << p.across_bits; mask < kSimdWidth && mask < 1 << p.subgroup_bits; mask *= 2) {
    AX_UNROLL
    for (int k = 0; k < kReduceRun; ++k) {
      if (k < unit_size()) states.of[k] = merge(states.of[k], shuffle(states.of[k], mask));
    }
  }
  const bool whole_group = spec::whole_group();
  Index first = place.unit * unit_size();
  bool holds = place.row == 0;
  if (whole_group) {
    const int results = unit_size() << p.across_bits;
    states.of[0] = fold_simd_groups(states, results, scratch, place.member);
    first = place.first_unit * unit_size() + place.member;
    holds = place.member < results;
  }
  if (holds && first < p.units * unit_size()) {
    deliver(states, whole_group ? 1 : unit_size(), first, place.part, out, p);
  }
}

// The loops of reductions. One serves columns, narrow matrices, rows and whole arrays: they differ
// only in the shape of a subgroup and in the way that vectors run.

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
    const int count = (int(end - at - 1) >> (p.subgroup_bits - p.across_bits)) + 1;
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
                        AX_GROUP SubgroupScratch& scratch, Position at) {
  const Place<Index> place = place_of<Index>(p, at);
  if (place.part >= p.parts) return;
  States states = start_states();
  if (place.unit < p.units) states = take_part(states, in, p, place);
  fold_and_deliver(states, place, out, p, scratch);
}

// The second pass, whose steps are the parts of the first. Results are few, or it would have had
// one.
AX_FN void reduce_states(Input partials, ReduceOutputs out, AX_PARAM ReduceParams& p,
                         AX_GROUP SubgroupScratch& scratch, Position at) {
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

using namespace ax::gpu;

#define AX_REDUCE_BUFFERS                                                              \
  AX_INPUT(a, 0), AX_INPUT(b, 1), AX_INPUT(c, 2), AX_INPUT(d, 3), AX_OUTPUT(first, 4), \
      AX_OUTPUT(second, 5), AX_OUTPUT(third, 6), AX_PARAMS(ReduceParams, 7)

#define AX_REDUCE_KERNEL(bits)                                                          \
  AX_KERNEL reduce_##bits(AX_REDUCE_BUFFERS) {                                          \
    AX_SHARED SubgroupScratch scratch;                                                  \
    reduce_terms<int##bits##_t>(ReduceInputs{{a, b, c, d}, {}},                         \
                                ReduceOutputs{{first, second, third}}, params, scratch, \
                                AX_POSITION);                                           \
  }

AX_REDUCE_KERNEL(32)
AX_REDUCE_KERNEL(64)

AX_KERNEL reduce_partials(AX_INPUT(partials, 0), AX_OUTPUT(first, 1), AX_OUTPUT(second, 2),
                          AX_OUTPUT(third, 3), AX_PARAMS(ReduceParams, 4)) {
  AX_SHARED SubgroupScratch scratch;
  reduce_states(partials, ReduceOutputs{{first, second, third}}, params, scratch, AX_POSITION);
}

AX_KERNEL reduce_fill(AX_OUTPUT(out, 0), AX_PARAMS(FillParams, 1)) {
  const Position at = AX_POSITION;
  const int64_t index = int64_t(at.group) * kThreads + at.member;
  if (index < params.words) store(out, ax::Type::u32, index, Bits{uint32_t(params.value), 0u});
}
