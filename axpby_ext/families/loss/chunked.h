// A loss that runs the head of a model on a chunk of rows at a time.
#pragma once

#include <functional>

#include "families/loss/primitive.h"
#include "graph/chunks.h"

namespace ax {

// From the inputs of `read_rows`, results that start with the axes of the rows.
using PerRow = std::function<Arrays(const LossArrays&)>;

// `loss(inputs)`, which has `results` results, without the whole of any logits that are lazy.
// `loss` must hold no array. `chunk_rows` may be kAutomaticChunks.
Arrays over_head(const char* op, const PerRow& loss, size_t results, const LossArrays& inputs,
                 int64_t chunk_rows, mx::Stream stream);

}  // namespace ax
