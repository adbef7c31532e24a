// MLX's CUDA back end, which has no interface for extensions. Beside the allocator below, the
// launcher uses its CommandEncoder, Device and gpu_ptr. Never call array::data() on a result there:
// it moves the buffer to managed memory.
// A change shows as: an error when compiling, or "Cannot load the GPU back end" at the first op.
#pragma once

#include <future>

#include "mlx/backend/cuda/device.h"
#include "mlx/primitives.h"

namespace mx = mlx::core;

namespace ax::internals {

// MLX exports only its allocator of managed memory, and a buffer from anywhere else would be
// neither counted, cached nor donated. But its unary ops give a strided input's result device
// memory of the result's own size, and launch nothing when that input is empty. It is a shortcut.
// A change shows as: illegal addresses in any test on a GPU, or the tests of peak memory failing.
class DeviceAllocator {
 public:
  DeviceAllocator() {
    nothing_[0].set_data(mx::allocator::malloc(0), 0, {1}, {false, false, false});
  }

  void allocate(mx::array& out, mx::Stream stream) const {
    if (out.has_primitive()) return mx::Exp(stream).eval_gpu(nothing_, out);
    // They take the stream from the result's primitive, which a temporary lacks.
    mx::array like(out.shape(), out.dtype(), std::make_shared<mx::Exp>(stream), {});
    allocate(like, stream);
    out.copy_shared_buffer(like);
  }

 private:
  // An empty array that is marked as not contiguous.
  std::vector<mx::array> nothing_{mx::array(mx::Shape{0}, mx::float32, nullptr, {})};
};

// Ready when the work that is queued has run, and MLX has let go of its arrays. That is a handler
// which a commit adds, and handlers run in turn, so mx::synchronize returns too early.
// A change shows as: test_chunked_memory.py failing now and then, or never ending.
inline std::future<void> once_freed(mx::cu::CommandEncoder& encoder) {
  const auto done = std::make_shared<std::promise<void>>();
  encoder.commit();
  encoder.add_completed_handler([done] { done->set_value(); });
  encoder.commit();
  return done->get_future();
}

}  // namespace ax::internals
