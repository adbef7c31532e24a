// The rotation of a thread's two runs.
#pragma once

#include "families/layer/kernels_runs.h"

namespace ax {
namespace gpu {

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

}  // namespace gpu
}  // namespace ax
