// How many rows of the logits exist at a time.
#pragma once

#include <cstdint>

#include "mlx/device.h"

namespace mx = mlx::core;

namespace ax {

// In place of a number of rows.
constexpr int64_t kAutomaticChunks = 0;

struct ChunkPlan {
  int rows;           // in all
  int64_t wanted;     // in a chunk
  int64_t row_bytes;  // of the logits

  // If the chunks' gradients of a weight are added up, `summed_bytes` is the size of the sums.
  [[nodiscard]] int rows_in_chunk(int64_t summed_bytes, const mx::Device& device) const;
};

}  // namespace ax
