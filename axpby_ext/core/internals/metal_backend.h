// MLX's Metal back end: the Device and CommandEncoder that its guide to extensions describes.
// tools/metal/shadow has a stand-in for the part that the launcher uses.
// A change shows as: tests/metal/test_macos.py failing to compile or link against MLX's real wheel.
#pragma once

#include "mlx/backend/metal/device.h"

namespace ax::internals {

inline mlx::core::metal::Device& metal_device() {
  return mlx::core::metal::device(mlx::core::Device::gpu);
}

}  // namespace ax::internals
