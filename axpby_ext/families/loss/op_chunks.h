// A function that treats each row alone, run on one chunk of rows after another.
#pragma once

#include "core/decomposition.h"
#include "families/loss/plan_chunks.h"

namespace ax {

struct RowFunction {
  // It is given one chunk: the shared inputs, and the others with their rows along the first axis.
  Decomposition body;

  // For each input, how many first axes count the rows, or 0 if all rows share it.
  std::vector<int> row_axes;

  // For each output, whether the chunks' are added. If not, it has the rows along its first axis.
  std::vector<bool> summed;

  ChunkPlan plan;
};

struct ChunkedValues {
  Arrays outputs;
  bool uses_float16 = false;
};

// The outputs for all rows, as constants of the calculus. Sums are made in float32 and rounded
// once.
ChunkedValues run_in_chunks(const RowFunction& f, const Arrays& inputs, mx::Stream stream);

}  // namespace ax
