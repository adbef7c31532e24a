// The kernels that a launcher has compiled or loaded.
#pragma once

#include <map>
#include <mutex>
#include <stdexcept>

#include "runtime/gpu/specialisation.h"

namespace ax::gpu {

// `Kernel` is a pointer.
template <class Kernel>
class KernelCache {
 public:
  // Threads that want different kernels make them side by side. A failure is not remembered.
  template <class Make>
  Kernel get(const Specialisation& specialisation, int device, Make make) {
    Entry& entry = find(specialisation, device);
    const std::scoped_lock lock(entry.mutex);
    try {
      if (entry.kernel == nullptr) entry.kernel = make();
    } catch (const std::exception& error) {
      throw std::runtime_error(
          "[mlx_axpby] Cannot compile or load the GPU kernel " + specialisation.name() +
          ". Please report this message with the output of `python -m mlx_axpby check --json`. "
          "Until it is mended, pass stream=mx.cpu to the op.\n" +
          error.what());
    }
    return entry.kernel;
  }

 private:
  struct Entry {
    std::mutex mutex;
    Kernel kernel = nullptr;
  };

  Entry& find(const Specialisation& specialisation, int device) {
    const std::scoped_lock lock(mutex_);
    return entries_[{device, specialisation}];
  }

  std::mutex mutex_;
  std::map<std::pair<int, Specialisation>, Entry> entries_;
};

}  // namespace ax::gpu
