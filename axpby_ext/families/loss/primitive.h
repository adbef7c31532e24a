// The reading of the logits that all losses share, with the classes along the last axis.
#pragma once

#include <optional>

#include "core/primitive.h"
#include "families/loss/plan.h"

namespace ax {

using LossArrays = ArraysByRole<Role>;

// From the logits and any second array, indices and temperature: the picks if there are indices,
// and the summary if it is wanted. Indices have any number of axes after those of the rows, and a
// temperature has none at all. `op` is for messages.
LossArrays read_rows(const char* op, const LossSettings& settings, const LossArrays& inputs,
                     bool with_summary, mx::Stream stream);

// float32, or float64 if the logits or the second array are.
mx::Dtype loss_dtype(const LossArrays& arrays);

}  // namespace ax
