// Memory for the outputs of CPU kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "mlx/allocator.h"

namespace ax::cpu {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = 2 << 20;

mlx::core::allocator::Data allocate(size_t bytes);

}  // namespace ax::cpu
