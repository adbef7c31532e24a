// Which features of a row a thread takes, and how it reads and writes them.
#pragma once

#include "families/layer/params.h"
#include "runtime/gpu/kernels/memory.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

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

}  // namespace gpu
}  // namespace ax
