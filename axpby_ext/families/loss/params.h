// The names and parameters of the loss kernels. spec::function is a Loss, and spec::method has the
// flags below.
#pragma once

#include "gpu/kernels/interface.h"
#include "math/loss.h"

#define AX_LOSS_KERNELS(X) X(loss_rows) X(loss_parts) X(loss_gradient) X(loss_picked_gradient)

namespace ax {
namespace gpu {

// The slots, as layout/loss.h numbers them. One whose access is `number` has no array.
AX_CONST int kLogitsSlot = 0;
AX_CONST int kSecondSlot = 1;
AX_CONST int kIndicesSlot = 2;
AX_CONST int kPickCotangentSlot = 3;
AX_CONST int kGradientSlot = 4;
AX_CONST int kSummarySlot = 5;

AX_CONST uint32_t kOfSecond = 1;  // the gradient is the second array's
AX_CONST uint32_t kNegated = 2;   // as in LossSettings

// Consecutive classes that a thread takes at once, and the most such runs that it has in flight.
AX_CONST int kLossRun = 8;
AX_CONST int kLossRuns = 4;

// A team of `span` threads takes one part of a row.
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
  int32_t across;  // whether neighbouring teams take neighbouring rows, and not parts of one
  WalkDim classes;
  WalkDim row_dims[AX_IN_USE(spec::rank, kWalkDims)];
};

}  // namespace gpu
}  // namespace ax
