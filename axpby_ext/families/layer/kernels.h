// The entry point of the layers' kernels. A dialect header must come first.
#pragma once

#include "families/layer/params.h"
#include "runtime/gpu/kernels/fold.h"
#include "runtime/gpu/kernels/memory.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

// Which features of a row a thread takes, and how it reads and writes them.

AX_FN bool has_buffer(int slot) { return access_at(slot) != Access::number; }

AX_FN Type feature_type() { return type_at(kInputSlot); }

AX_FN int run_length() { return kVectorBytes / size_of(feature_type()); }

// If so, every run is whole or empty.
AX_FN bool in_vectors() { return access_at(kInputSlot) == Access::vector; }

struct Place {
  int column;
  int count;
};

AX_FN bool has_feature(Place place, int i) {
  return i < run_length() && (in_vectors() ? 0 : i) < place.count;
}

AX_FN Place place_before(int end, int64_t column) {
  return {column < end ? int(column) : end, count_before(int64_t(end), column, run_length())};
}

// To rotate halves, a thread's two runs are partners.
AX_FN Place place_of(AX_PARAM LayerParams& p, int member, int sweep, int run) {
  const int n = run_length();
  if (spec::pairing() != Pairing::halves) {
    return place_before(p.width, (int64_t(sweep * spec::runs() + run) * spec::span() + member) * n);
  }
  const int pairs = p.dims / 2;
  const int first = (sweep * spec::span() + member) * n;
  if (!spec::rotates_a_part() || first < pairs) {
    return place_before((run + 1) * pairs, int64_t(run) * pairs + first);
  }
  const int past = first - (pairs + n - 1) / n * n;
  return place_before(p.width, p.dims + 2 * int64_t(past) + run * n);
}

// A run as it lies in memory, which takes half the registers of its values.
struct Packed {
  uint32_t word[kVectorBytes / 4];
};

typedef Run<float, kLayerRun> Values;

AX_SWITCH Packed load_packed(Input row, Place place) {
  if (in_vectors()) {
    if (place.count == 0) return {};
    const Input start = row + int64_t(place.column) * size_of(feature_type());
    const uint4 quad = *reinterpret_cast<const AX_DEVICE uint4*>(start);
    return {{quad.x, quad.y, quad.z, quad.w}};
  }
  Packed run = {};
  AX_UNROLL
  for (int i = 0; i < kLayerRun; ++i) {
    if (!has_feature(place, i)) continue;
    const uint32_t bits = load(row, feature_type(), place.column + i).low;
    if (is_half(feature_type())) {
      run.word[i / 2] |= bits << (i % 2 * 16);
    } else {
      run.word[i % 4] = bits;
    }
  }
  return run;
}

AX_SWITCH Values values_of(Packed run) {
  Values values = {};
  AX_UNROLL
  for (int i = 0; i < kLayerRun; ++i) {
    const uint32_t half_bits = run.word[i / 2] >> (i % 2 * 16) & 0xffffu;
    if (feature_type() == Type::bf16) {
      values.at[i] = math::widen_bfloat16(half_bits);
    } else if (feature_type() == Type::f16) {
      values.at[i] = widen_float16(half_bits);
    } else if (i < 4) {
      values.at[i] = math::from_bits(run.word[i]);
    }
  }
  return values;
}

// The N features of a run from its `first` on.
template <int N>
AX_FN void store_part(Output row, Type type, Place place, Values values, int first) {
  Run<Bits, N> run;
  AX_UNROLL
  for (int i = 0; i < N; ++i) run.at[i] = bits_of(values.at[first + i]);
  if (!in_vectors()) {
    store_run<N>(row, type, false, place.column + first, place.count - first, run);
  } else if (place.count != 0) {
    store_vector<N>(row, type, place.column + first, run);
  }
}

AX_SWITCH void store_values(Output row, Place place, Values values) {
  if (feature_type() == Type::bf16) return store_part<kLayerRun>(row, Type::bf16, place, values, 0);
  if (feature_type() == Type::f16) return store_part<kLayerRun>(row, Type::f16, place, values, 0);
  store_part<kLayerRun / 2>(row, Type::f32, place, values, 0);
}

// The rotation of a thread's two runs.

// Of each pair that a thread has. With neighbours, those of the second run start half way.
struct Rotations {
  math::Circular<float> of[kLayerRun];
};

struct TwoRuns {
  Values first;
  Values second;
};

AX_SWITCH Rotations rotations_at(int64_t position, Input freqs, AX_PARAM LayerParams& p,
                                 Place first, Place second) {
  const bool halves = spec::pairing() == Pairing::halves;
  const math::Sum<float> at = math::long_float(position);
  const math::Sum<float> unit = {p.rates.unit_high, p.rates.unit_low};
  Rotations rotations = {};
  math::Sum<float> leading = unit;
  AX_UNROLL
  for (int k = 0; k < kLayerRun; ++k) {
    const int j = halves ? k : k % (kLayerRun / 2);
    if (j >= run_length() / (halves ? 1 : 2)) continue;
    const int pair = halves ? first.column : (j == k ? first : second).column / 2;
    math::Sum<float> rate;
    if (has_buffer(kFreqsSlot)) {
      const bool exists = pair < p.dims / 2 - j;
      rate = math::long_quotient(
          unit, exists ? math::from_bits(load(freqs, Type::f32, pair + j).low) : 1.0f);
    } else {
      if (j == 0) leading = times_powers(unit, p.rates, pair, p.rates.bits);
      rate = times_powers(leading, p.rates, j, 3);
    }
    rotations.of[k] = math::rotation_at(at, rate, p.gain);
  }
  return rotations;
}

AX_FN bool is_rotated(AX_PARAM LayerParams& p, Place place, int i) {
  return !spec::rotates_a_part() || place.column < p.dims - i;
}

AX_FN Values rotate_neighbours(Values run, Rotations rotations, int from, AX_PARAM LayerParams& p,
                               Place place) {
  Values result = run;
  AX_UNROLL
  for (int i = 0; i < kLayerRun; ++i) {
    const math::Circular<float> by = rotations.of[from + i / 2];
    if (!is_rotated(p, place, i)) continue;
    result.at[i] = math::rotated(run.at[i], run.at[i ^ 1], by.cos, i % 2 == 0 ? -by.sin : by.sin);
  }
  return result;
}

AX_SWITCH TwoRuns rotate(TwoRuns runs, Rotations rotations, AX_PARAM LayerParams& p, Place first,
                         Place second) {
  if (spec::pairing() == Pairing::neighbours) {
    return {rotate_neighbours(runs.first, rotations, 0, p, first),
            rotate_neighbours(runs.second, rotations, kLayerRun / 2, p, second)};
  }
  if (!is_rotated(p, first, 0)) return runs;
  TwoRuns result;
  AX_UNROLL
  for (int i = 0; i < kLayerRun; ++i) {
    const math::Circular<float> by = rotations.of[i];
    result.first.at[i] = math::rotated(runs.first.at[i], runs.second.at[i], by.cos, -by.sin);
    result.second.at[i] = math::rotated(runs.second.at[i], runs.first.at[i], by.cos, by.sin);
  }
  return result;
}

// Sums along a row, over a subgroup of threads; and sums down the columns, over a threadgroup's
// subgroups.

AX_FN bool is_backward() { return has_buffer(kCotangentSlot); }

struct Total {
  float value;
};

AX_FN Total merge(Total a, Total b) { return {a.value + b.value}; }

struct RowSums {
  math::NormSums<float> sums;
};

AX_FN RowSums merge(RowSums a, RowSums b) { return {math::merge(a.sums, b.sums)}; }

AX_FN int words_in(RowSums) {
  return (spec::norm() == Norm::layer ? 2 : 1) + (is_backward() ? 2 : 0);
}

struct LayerScratch {
  FoldScratch<Total> total;
  FoldScratch<RowSums> row;
  float columns[kLayerRun][kThreads];
};

// Every member gets the same bits. `thread_number` counts within the threadgroup.
template <class S>
AX_FN S fold_subgroup(S state, AX_GROUP FoldScratch<S>& scratch, int thread_number) {
  if (spec::span() <= kSimdWidth) return fold_lanes(state, spec::span());
  share_simd_groups(fold_lanes(state, kSimdWidth), scratch, thread_number);
  const int groups = spec::span() / kSimdWidth;
  const int first = thread_number / spec::span() * groups;
  state = state_of_simd_group(scratch, first);
  for (int k = 1; k < groups; ++k) state = merge(state, state_of_simd_group(scratch, first + k));
  barrier();
  return state;
}

// Writes the sum of all subgroups' `values` to the threadgroup's row of partial sums, or adds it.
AX_SWITCH void sum_columns(Values values, Place place, Output partials, bool adds,
                           AX_GROUP LayerScratch& scratch, int thread_number) {
  const int subgroups = kThreads / spec::span();
  if (subgroups == 1) {
    AX_UNROLL
    for (int first = 0; first < kLayerRun; first += kLayerRun / 2) {
      if (first >= run_length()) continue;
      const Run<Bits, kLayerRun / 2> before =
          load_run<kLayerRun / 2>(partials, Type::f32, in_vectors(), place.column + first, 1,
                                  adds ? place.count - first : 0);
      AX_UNROLL
      for (int i = 0; i < kLayerRun / 2; ++i) {
        values.at[first + i] += math::from_bits(before.at[i].low);
      }
      store_part<kLayerRun / 2>(partials, Type::f32, place, values, first);
    }
    return;
  }
  AX_UNROLL
  for (int i = 0; i < kLayerRun; ++i) scratch.columns[i][thread_number] = values.at[i];
  barrier();
  const int member = thread_number % spec::span();
  for (int i = thread_number / spec::span(); i < place.count; i += subgroups) {
    float sum = 0.0f;
    for (int subgroup = 0; subgroup < subgroups; ++subgroup)
      sum += scratch.columns[i][subgroup * spec::span() + member];
    store(partials, Type::f32, place.column + i, bits_of(sum));
  }
  barrier();
}

}  // namespace gpu
}  // namespace ax

// A layer's passes over a row. A subgroup of threads holds the row in registers, so that it is read
// once. One that is too long for that is swept by the whole threadgroup in each pass, from the
// cache.

// For each run `r` of a sweep. The bound is a literal, so that arrays become registers.
#define AX_EACH_RUN(r)                 \
  AX_UNROLL                            \
  for (int r = 0; r < kLayerRuns; ++r) \
    if (r < spec::runs())

namespace ax {
namespace gpu {

struct LayerBuffers {
  Input input;
  Input cotangent;
  Input offsets;
  Input weight;
  Input bias;
  Input freqs;
  Output result;
  Output weight_sums;  // of this threadgroup
  Output bias_sums;
};

struct Row {
  bool active;  // a subgroup past the last row only keeps the others company
  Input input;
  Input cotangent;
  Output result;
  int64_t position;
};

template <class Index>
AX_FN Row row_at(LayerBuffers b, AX_PARAM LayerParams& p, int64_t number, bool wanted) {
  const bool active = wanted && number < p.rows;
  const Offsets<Index> at = offsets_at(p.row_dims, spec::rank(), Index(active ? number : 0));
  const int64_t size = size_of(feature_type());
  uint64_t position = uint64_t(p.first_position + at.of[kPositionSlot]);
  if (has_buffer(kOffsetsSlot)) {
    const Type type = type_at(kOffsetsSlot);
    position += uint64_t(to_integer(load(b.offsets, type, at.of[kOffsetsSlot]), type));
  }
  return {active, b.input + at.of[kInputSlot] * size,
          is_backward() ? b.cotangent + at.of[kCotangentSlot] * size : b.cotangent,
          b.result + at.of[kRowResultSlot] * size, int64_t(position)};
}

AX_FN Row row_at(LayerBuffers b, AX_PARAM LayerParams& p, int64_t number, bool wanted) {
  return spec::wide() ? row_at<int64_t>(b, p, number, wanted)
                      : row_at<int32_t>(b, p, number, wanted);
}

typedef Run<Packed, kLayerRuns> Tile;

// What a thread has of a row in one sweep.
struct Sweep {
  Place place[kLayerRuns];
  Tile input;
  Tile cotangent;
  Tile weight;
  Tile bias;
  Rotations rotations;
};

AX_FN bool rotates() { return spec::pairing() != Pairing::none; }

AX_FN void load_tile(AX_THREAD Tile& tile, const AX_THREAD Sweep& s, Input from, bool wanted) {
  AX_EACH_RUN(r)
  tile.at[r] = load_packed(from, Place{s.place[r].column, wanted ? s.place[r].count : 0});
}

AX_FN void load_weights(AX_THREAD Sweep& s, LayerBuffers b) {
  if (has_buffer(kWeightSlot)) load_tile(s.weight, s, b.weight, true);
  if (has_buffer(kBiasSlot)) load_tile(s.bias, s, b.bias, true);
}

AX_FN void load_row(AX_THREAD Tile& input, AX_THREAD Tile& cotangent, const AX_THREAD Sweep& s,
                    Row row) {
  load_tile(input, s, row.input, row.active);
  if (is_backward()) load_tile(cotangent, s, row.cotangent, row.active);
}

AX_FN void turn_to(AX_THREAD Sweep& s, LayerBuffers b, AX_PARAM LayerParams& p, Row row) {
  if (rotates()) s.rotations = rotations_at(row.position, b.freqs, p, s.place[0], s.place[1]);
}

// Before a pass works on a sweep.
AX_FN void fetch(AX_THREAD Sweep& s, LayerBuffers b, AX_PARAM LayerParams& p, Row row, int member,
                 int sweep) {
  if (!spec::holds_row()) {
    AX_EACH_RUN(r) s.place[r] = place_of(p, member, sweep, r);
    load_row(s.input, s.cotangent, s, row);
    turn_to(s, b, p, row);
  }
  if (!spec::reads_ahead()) load_weights(s, b);
}

AX_FN int sweeps_of(AX_PARAM LayerParams& p) { return spec::holds_row() ? 1 : p.sweeps; }

AX_SWITCH Values gains_of(Packed weight, AX_PARAM LayerParams& p) {
  Values gains = values_of(weight);
  AX_UNROLL
  for (int i = 0; i < kLayerRun; ++i) {
    gains.at[i] = has_buffer(kWeightSlot) ? gains.at[i] + p.weight_offset : 1.0f;
  }
  return gains;
}

// The cotangent of the norm's result.
AX_FN Values cotangent_of(const AX_THREAD Sweep& s, AX_PARAM LayerParams& p, int r) {
  if (!is_backward()) return {};
  if (!rotates() || r > 1) return values_of(s.cotangent.at[r]);
  const TwoRuns back = rotate({values_of(s.cotangent.at[0]), values_of(s.cotangent.at[1])},
                              s.rotations, p, s.place[0], s.place[1]);
  return r == 0 ? back.first : back.second;
}

AX_SWITCH float sum_of_run(Values x) {
  return ((x.at[0] + x.at[1]) + (x.at[2] + x.at[3])) + ((x.at[4] + x.at[5]) + (x.at[6] + x.at[7]));
}

AX_SWITCH RowSums sums_of_run(Values x, Values cotangent, Values gains, Place place, float shift) {
  math::NormSums<float> sums = {};
  AX_UNROLL
  for (int i = 0; i < kLayerRun; ++i) {
    if (!has_feature(place, i)) continue;
    sums = math::add_element(spec::norm(), sums, x.at[i], shift, cotangent.at[i] * gains.at[i]);
  }
  return {sums};
}

AX_FN math::NormRow<float> measure(AX_THREAD Sweep& s, LayerBuffers b, AX_PARAM LayerParams& p,
                                   Row row, AX_GROUP LayerScratch& scratch, int thread_number) {
  const int member = thread_number % spec::span();
  float shift = 0.0f;
  if (spec::norm() == Norm::layer) {
    Total total = {};
    for (int sweep = 0; sweep < sweeps_of(p); ++sweep) {
      fetch(s, b, p, row, member, sweep);
      AX_EACH_RUN(r) total.value += sum_of_run(values_of(s.input.at[r]));
    }
    shift = fold_subgroup(total, scratch.total, thread_number).value * p.share;
  }
  RowSums sums = {};
  for (int sweep = 0; sweep < sweeps_of(p); ++sweep) {
    fetch(s, b, p, row, member, sweep);
    AX_EACH_RUN(r) {
      sums = merge(sums, sums_of_run(values_of(s.input.at[r]), cotangent_of(s, p, r),
                                     gains_of(s.weight.at[r], p), s.place[r], shift));
    }
  }
  return math::norm_row(spec::norm(), fold_subgroup(sums, scratch.row, thread_number).sums, shift,
                        float(p.share), float(p.eps));
}

AX_SWITCH Values forward_run(Packed input, Packed weight, Packed bias, math::NormRow<float> norm,
                             AX_PARAM LayerParams& p) {
  Values y = values_of(input);
  if (spec::norm() == Norm::none) return y;
  const Values gains = gains_of(weight, p);
  const Values biases = values_of(bias);
  AX_UNROLL
  for (int i = 0; i < kLayerRun; ++i) {
    const float unit = math::normalized(spec::norm(), norm, y.at[i]);
    y.at[i] =
        has_buffer(kBiasSlot) ? math::fmadd(unit, gains.at[i], biases.at[i]) : unit * gains.at[i];
  }
  return y;
}

AX_FN void write_forward(const AX_THREAD Sweep& s, AX_PARAM LayerParams& p, Row row,
                         math::NormRow<float> norm) {
  Run<Values, kLayerRuns> y = {};
  AX_EACH_RUN(r) y.at[r] = forward_run(s.input.at[r], s.weight.at[r], s.bias.at[r], norm, p);
  if (rotates()) {
    const TwoRuns turned = rotate({y.at[0], y.at[1]}, s.rotations, p, s.place[0], s.place[1]);
    y.at[0] = turned.first;
    y.at[1] = turned.second;
  }
  AX_EACH_RUN(r) store_values(row.result, s.place[r], y.at[r]);
}

// Of the weight's and the bias's gradients, over the rows that a thread has seen.
struct ColumnSums {
  Values weight;
  Values bias;
};

AX_SWITCH ColumnSums backward_run(Values x, Values cotangent, Values gains, ColumnSums sums,
                                  math::NormRow<float> norm, Output row, Place place) {
  AX_UNROLL
  for (int i = 0; i < kLayerRun; ++i) {
    const float unit = math::normalized(spec::norm(), norm, x.at[i]);
    sums.weight.at[i] = math::fmadd(cotangent.at[i], unit, sums.weight.at[i]);
    sums.bias.at[i] += cotangent.at[i];
    x.at[i] = math::norm_gradient(spec::norm(), norm, unit, cotangent.at[i] * gains.at[i]);
  }
  store_values(row, place, x);
  return sums;
}

typedef Run<ColumnSums, kLayerRuns> TileSums;

AX_FN void write_sums(const AX_THREAD TileSums& sums, const AX_THREAD Sweep& s, LayerBuffers b,
                      bool adds, AX_GROUP LayerScratch& scratch, int thread_number) {
  AX_EACH_RUN(r) {
    if (has_buffer(kWeightSumsSlot)) {
      sum_columns(sums.at[r].weight, s.place[r], b.weight_sums, adds, scratch, thread_number);
    }
    if (has_buffer(kBiasSumsSlot)) {
      sum_columns(sums.at[r].bias, s.place[r], b.bias_sums, adds, scratch, thread_number);
    }
  }
}

AX_FN void do_row(AX_THREAD Sweep& s, AX_THREAD TileSums& sums, LayerBuffers b,
                  AX_PARAM LayerParams& p, Row row, bool is_first, AX_GROUP LayerScratch& scratch,
                  int thread_number) {
  math::NormRow<float> norm = {};
  if (spec::norm() != Norm::none) norm = measure(s, b, p, row, scratch, thread_number);
  if (!row.active) return;
  for (int sweep = 0; sweep < sweeps_of(p); ++sweep) {
    fetch(s, b, p, row, thread_number % spec::span(), sweep);
    if (!is_backward()) {
      write_forward(s, p, row, norm);
      continue;
    }
    AX_EACH_RUN(r) {
      sums.at[r] =
          backward_run(values_of(s.input.at[r]), cotangent_of(s, p, r), gains_of(s.weight.at[r], p),
                       spec::holds_row() ? sums.at[r] : ColumnSums{}, norm, row.result, s.place[r]);
    }
    if (!spec::holds_row()) write_sums(sums, s, b, !is_first, scratch, thread_number);
  }
}

AX_FN void do_rows(LayerBuffers b, AX_PARAM LayerParams& p, AX_GROUP LayerScratch& scratch,
                   Position at) {
  if (at.group >= p.groups) return;
  const int64_t own_sums = int64_t(at.group) * p.width * size_of(Type::f32);
  if (has_buffer(kWeightSumsSlot)) b.weight_sums += own_sums;
  if (has_buffer(kBiasSumsSlot)) b.bias_sums += own_sums;

  const int64_t subgroup = int64_t(at.group) * (kThreads / spec::span()) + at.member / spec::span();
  int64_t number = subgroup * p.rows_per_angle;
  Row row = row_at(b, p, number, true);
  Sweep s = {};
  if (spec::holds_row()) {
    AX_EACH_RUN(r) s.place[r] = place_of(p, at.member % spec::span(), 0, r);
    load_row(s.input, s.cotangent, s, row);
    if (spec::reads_ahead()) load_weights(s, b);
  }
  TileSums sums = {};
  int on_angle = 0;
  AX_NO_UNROLL
  for (int step = 0; step < p.steps; ++step) {
    const bool has_moved = on_angle == 0;
    on_angle = on_angle + 1 == p.rows_per_angle ? 0 : on_angle + 1;
    number += on_angle == 0 ? p.row_stride : 1;
    const Row next = row_at(b, p, number, step + 1 < p.steps);
    Tile input = {};
    Tile cotangent = {};
    if (spec::reads_ahead()) load_row(input, cotangent, s, next);
    if (spec::holds_row() && has_moved) turn_to(s, b, p, row);
    do_row(s, sums, b, p, row, step == 0, scratch, at.member);
    if (spec::holds_row() && !spec::reads_ahead()) load_row(input, cotangent, s, next);
    s.input = input;
    s.cotangent = cotangent;
    row = next;
  }
  if (spec::holds_row()) write_sums(sums, s, b, false, scratch, at.member);
}

}  // namespace gpu
}  // namespace ax

using namespace ax::gpu;

AX_KERNEL layer_rows(AX_INPUT(input, 0), AX_INPUT(cotangent, 1), AX_INPUT(offsets, 2),
                     AX_INPUT(weight, 3), AX_INPUT(bias, 4), AX_INPUT(freqs, 5),
                     AX_OUTPUT(result, 6), AX_OUTPUT(weight_sums, 7), AX_OUTPUT(bias_sums, 8),
                     AX_PARAMS(LayerParams, 9)) {
  AX_SHARED LayerScratch scratch;
  do_rows(
      LayerBuffers{input, cotangent, offsets, weight, bias, freqs, result, weight_sums, bias_sums},
      params, scratch, AX_POSITION);
}
