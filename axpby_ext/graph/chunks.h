// A function that treats each row alone, run on one chunk of rows after another.
#pragma once

#include <cstdint>

#include "core/decomposition.h"
#include "mlx/device.h"

namespace mx = mlx::core;

namespace ax {

// In place of a number of rows.
constexpr int64_t kAutomaticChunks = 0;

// How many rows exist at a time.
struct ChunkPlan {
  int rows;           // in all
  int64_t wanted;     // in a chunk
  int64_t row_bytes;  // of the logits

  // If the chunks' gradients of a weight are added up, `summed_bytes` is the size of the sums.
  [[nodiscard]] int rows_in_chunk(int64_t summed_bytes, const mx::Device& device) const;
};

// Elementwise ops that round once to a given type and make no temporary, which MLX's would.
struct ChunkArithmetic {
  using Op = mx::array (*)(const mx::array&, const mx::array&, mx::Dtype, mx::Stream);
  Op add;
  Op multiply;  // 0 where either factor is, whatever the other holds
};

struct RowFunction {
  // It is given one chunk: the shared inputs, and the others with their rows along the first axis.
  Decomposition body;

  // For each input, how many first axes count the rows, or 0 if all rows share it.
  std::vector<int> row_axes;

  // For each output, whether the chunks' are added. If not, it has the rows along its first axis.
  std::vector<bool> summed;

  ChunkPlan plan;
  ChunkArithmetic arithmetic;
};

struct ChunkedValues {
  Arrays outputs;
  bool uses_float16 = false;
};

// The outputs for all rows, as constants of the calculus. Sums are made in float32 and rounded
// once.
ChunkedValues run_in_chunks(const RowFunction& f, const Arrays& inputs, mx::Stream stream);

}  // namespace ax
