// MLX's Metal back end: the Device and CommandEncoder that its guide to extensions describes.
// tools/metal/shadow has a stand-in for the part that the launcher uses.
// A change shows as: tests/metal/test_macos.py failing to compile or link against MLX's real wheel.
#pragma once

#include "mlx/backend/metal/device.h"

namespace ax::internals {

inline mlx::core::metal::Device& metal_device() {
  return mlx::core::metal::device(mlx::core::Device::gpu);
}

// Where an array starts. MLX's own buffers start on a boundary wider than any vector, but
// mx.asarray and DLPack wrap another library's memory wherever that lies.
inline uint64_t metal_address(const mlx::core::array& array) {
  auto* buffer = static_cast<MTL::Buffer*>(const_cast<void*>(array.buffer().ptr()));
  return buffer == nullptr ? 0 : reinterpret_cast<uintptr_t>(buffer->contents()) + array.offset();
}

}  // namespace ax::internals
