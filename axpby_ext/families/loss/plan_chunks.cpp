#include "families/loss/plan_chunks.h"

#include <algorithm>

#include "core/dims.h"
#include "core/limits.h"

namespace ax {

// The size of an automatic chunk of logits.
AX_LIMIT(chunk_bytes, kFromHardware)

// With fewer, a product spends its time on reading the weight.
AX_LIMIT(min_chunk_rows, 256)

namespace {

// Each chunk costs a GPU a pause and a read of the weight, so there they are as large as will not
// be missed.
constexpr int64_t kChunksInGpuMemory = 128;
constexpr int64_t kCpuChunkBytes = 16 << 20;

// Products work in tiles.
constexpr int64_t kRowTile = 64;

int64_t bytes_for(const mx::Device& device) {
  if (device == mx::Device::cpu) return kCpuChunkBytes;
  const auto& info = mx::device_info(device);
  const char* key = info.contains("total_memory") ? "total_memory" : "memory_size";  // CUDA, Metal
  return static_cast<int64_t>(std::get<size_t>(info.at(key))) / kChunksInGpuMemory;
}

}  // namespace

int ChunkPlan::rows_in_chunk(int64_t summed_bytes, const mx::Device& device) const {
  if (wanted != kAutomaticChunks) return static_cast<int>(std::min<int64_t>(wanted, rows));
  // Every chunk passes over the sums, so one smaller than they are costs more than it saves.
  const int64_t bytes = std::max(limit_or(limits::chunk_bytes, bytes_for(device)), summed_bytes);
  const int64_t most = std::max(bytes / row_bytes, limits::min_chunk_rows);
  if ((rows - most) * row_bytes <= summed_bytes) return rows;
  const int64_t even = ceil_div(rows, ceil_div(rows, most));
  return static_cast<int>(std::min(round_up(even, kRowTile), most));
}

}  // namespace ax
