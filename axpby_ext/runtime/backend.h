// Takes a primitive's job to the CPU or to a GPU.
#pragma once

#include <functional>

#include "core/primitive.h"
#include "runtime/cpu/queue.h"
#include "runtime/gpu/queue.h"

namespace ax {

// Where a primitive is being evaluated.
class Backend {
 public:
  // The CPU if `launcher` is null.
  Backend(gpu::Launcher* launcher, mx::Stream stream) : launcher_(launcher), stream_(stream) {}

  [[nodiscard]] bool is_gpu() const { return launcher_ != nullptr; }

  // Gives `out` row-major memory.
  void allocate(mx::array& out) const;

  // Gives `out` memory with these dense strides: that of an input that is laid out alike and
  // needed no more, if there is one that it `accepts`. Returns whether there was.
  bool allocate_or_reuse(mx::array& out, const mx::Strides& strides,
                         std::span<const mx::array> inputs,
                         const std::function<bool(const mx::array&)>& accepts = nullptr) const;

  // Row-major memory, not empty, that lasts until the primitive's work has run.
  [[nodiscard]] mx::array scratch(const mx::Shape& shape, mx::Dtype dtype) const {
    return launcher_ != nullptr ? gpu::Queue{*launcher_, stream_}.scratch(shape, dtype)
                                : cpu::Queue{stream_}.scratch(shape, dtype);
  }

  // Waits until what is queued has run and freed its memory: MLX allocates as it queues, and would
  // run far ahead of the device. With `overlap`, a GPU stays busy with what was queued since the
  // previous call, unless MLX is over its memory limit. False if the back end cannot wait.
  bool catch_up(bool overlap) const;

  // For a primitive that is made only where there is a GPU.
  [[nodiscard]] gpu::Queue gpu_queue() const;

  // Each family declares a `run` for its job in namespace cpu and another in namespace gpu.
  template <class Job>
  void execute(const Job& job) const {
    launcher_ != nullptr ? run(job, gpu::Queue{*launcher_, stream_})
                         : run(job, cpu::Queue{stream_});
  }

 private:
  gpu::Launcher* launcher_;
  mx::Stream stream_;
};

}  // namespace ax
