// The entry points, constants and parameters of the layers' kernels.
#pragma once

#include "families/constants.h"
#include "math/norm.h"
#include "math/rotary.h"
#include "runtime/gpu/kernels/interface.h"

#define AX_LAYER_KERNELS(X) X(layer_rows)

namespace ax {
namespace gpu {

AX_DEFINE_CONSTANTS(AX_LAYER_CONSTANTS)

// The buffers, as families/layer/plan.h numbers them. One whose access is `number` has no array.
// The first five are the walk's slots too.
AX_CONST int kInputSlot = 0;
AX_CONST int kCotangentSlot = 1;
AX_CONST int kOffsetsSlot = 2;
AX_CONST int kPositionSlot = 3;
AX_CONST int kRowResultSlot = 4;
AX_CONST int kWeightSlot = 5;
AX_CONST int kBiasSlot = 6;
AX_CONST int kFreqsSlot = 7;
AX_CONST int kWeightSumsSlot = 8;
AX_CONST int kBiasSumsSlot = 9;

// A run is a vector of consecutive features: this many of a half type.
AX_CONST int kLayerRun = 8;
AX_CONST int kLayerRuns = 8;

AX_CONST int kPairBits = 30;

// The quarter turns of each pair for each position: `unit` over its entry of freqs, or `unit` times
// the power for each bit of its number.
struct Rates {
  float unit_high;
  float unit_low;
  int32_t bits;
  float power_high[kPairBits];
  float power_low[kPairBits];
};

// A subgroup of threads takes `rows_per_angle` rows in turn, which are likely to share their
// angles. Then it goes on `row_stride` rows, past those of all other subgroups.
struct LayerParams {
  int64_t rows;
  int64_t row_stride;
  int64_t first_position;
  uint32_t groups;
  int32_t rows_per_angle;
  int32_t steps;
  int32_t sweeps;
  int32_t width;
  int32_t dims;
  float share;  // 1 / width
  float eps;
  float weight_offset;
  float gain;
  Rates rates;
  WalkDim row_dims[AX_IN_USE(spec::rank(), kWalkDims)];
};

#if !defined(AX_PARAM)
#define AX_PARAM const
#endif

// From the highest bit down, so that pairs whose numbers start alike share the first products.
AX_FN math::Sum<float> times_powers(math::Sum<float> rate, AX_PARAM Rates& rates, int32_t pair,
                                    int bits) {
  for (int k = bits - 1; k >= 0; --k) {
    if ((pair >> k & 1) == 0) continue;
    rate = math::long_product(rate, math::Sum<float>{rates.power_high[k], rates.power_low[k]});
  }
  return rate;
}

}  // namespace gpu
}  // namespace ax
