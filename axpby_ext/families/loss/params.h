// The entry points, constants and parameters of the loss kernels.
#pragma once

#include "families/constants.h"
#include "math/loss.h"
#include "runtime/gpu/kernels/interface.h"

#define AX_LOSS_KERNELS(X) X(loss_rows) X(loss_parts) X(loss_gradient) X(loss_picked_gradient)

namespace ax {
namespace gpu {

AX_DEFINE_CONSTANTS(AX_LOSS_CONSTANTS)

// The slots, as families/loss/plan.h numbers them. One whose access is `number` has no array.
AX_CONST int kLogitsSlot = 0;
AX_CONST int kSecondSlot = 1;
AX_CONST int kIndicesSlot = 2;
AX_CONST int kPickCotangentSlot = 3;
AX_CONST int kGradientSlot = 4;
AX_CONST int kSummarySlot = 5;

// Consecutive classes that a thread takes at once, and the most such runs that it has in flight.
AX_CONST int kLossRun = 8;
AX_CONST int kLossRuns = 4;

// A subgroup of `span` threads takes one part of a row.
struct LossParams {
  int64_t rows;
  int32_t span;  // a power of two up to kSimdWidth, or kThreads
  int32_t parts;
  int32_t part_length;
  int32_t picks;
  // Runs start where the leading array's address is a multiple of a vector, which is every
  // `period` elements. Its first element lies `phase` past such a place.
  int32_t period;
  int32_t phase;
  float scale;
  float keep;
  float spread;
  float own_share;
  float target_share;
  int32_t across;  // whether neighbouring subgroups take neighbouring rows, and not parts of one
  WalkDim classes;
  WalkDim row_dims[AX_IN_USE(spec::rank(), kWalkDims)];
};

}  // namespace gpu
}  // namespace ax
