// A layer's passes over a row. A team of threads holds the row in registers, so that it is read
// once. One that is too long for that is swept by the whole threadgroup in each pass, from the
// cache.
#pragma once

#include "families/layer/kernels_rope.h"
#include "families/layer/kernels_sums.h"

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
  bool active;  // a team past the last row only keeps the others company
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
    shift = fold_team(total, scratch.total, thread_number).value * p.share;
  }
  RowSums sums = {};
  for (int sweep = 0; sweep < sweeps_of(p); ++sweep) {
    fetch(s, b, p, row, member, sweep);
    AX_EACH_RUN(r) {
      sums = merge(sums, sums_of_run(values_of(s.input.at[r]), cotangent_of(s, p, r),
                                     gains_of(s.weight.at[r], p), s.place[r], shift));
    }
  }
  return math::norm_row(spec::norm(), fold_team(sums, scratch.row, thread_number).sums, shift,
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

  const int64_t team = int64_t(at.group) * (kThreads / spec::span()) + at.member / spec::span();
  int64_t number = team * p.stay;
  Row row = row_at(b, p, number, true);
  Sweep s = {};
  if (spec::holds_row()) {
    AX_EACH_RUN(r) s.place[r] = place_of(p, at.member % spec::span(), 0, r);
    load_row(s.input, s.cotangent, s, row);
    if (spec::reads_ahead()) load_weights(s, b);
  }
  TileSums sums = {};
  int stayed = 0;
  AX_NO_UNROLL
  for (int step = 0; step < p.steps; ++step) {
    const bool has_moved = stayed == 0;
    stayed = stayed + 1 == p.stay ? 0 : stayed + 1;
    number += stayed == 0 ? p.leap : 1;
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
