// The kinds of loss. Each reads a row of logits, once or twice, and leaves a few statistics, from
// which its backward pass is elementwise.
#pragma once

#include "math/types.h"

namespace ax {

// Named after the summary that it makes of a row. The first two can pick log-probabilities too.
enum class Loss : uint32_t {
  entropy,
  weighted,        // -sum(weights * log-probabilities)
  divergence,      // KL(softmax(target) || softmax(logits))
  jensen_shannon,  // a second pass, after that of `divergence`
};

// Whether the second array is a row of logits too.
AX_FN constexpr bool has_target(Loss loss) {
  return loss == Loss::divergence || loss == Loss::jensen_shannon;
}

AX_CONST int kStatisticsFields = 8;

// The fields of math::RowStatistics that a loss keeps.
AX_FN constexpr int statistics_of(Loss loss) {
  return loss == Loss::jensen_shannon ? kStatisticsFields : loss == Loss::divergence ? 6 : 4;
}

AX_CONST int kLogSumExpField = 1;
AX_CONST int kSummaryField = 2;
AX_CONST int kTargetLogSumExpField = 5;

// The most numbers that change in the state of a row while it is read.
AX_CONST int kLossStateFields = 7;

}  // namespace ax
