#include "runtime/cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>
#include <string>

namespace ax::cpu {

// MLX caches few freed buffers, so a big output is usually fresh pages, and faulting them in 4 KB
// at a time costs several times the op itself.
mlx::core::allocator::Data allocate(size_t bytes) {
  auto data = mlx::core::allocator::malloc(bytes);
  // MLX's CPU allocator does not throw.
  if (bytes != 0 && data.buffer().ptr() == nullptr) {
    throw std::runtime_error("[mlx_axpby] Cannot allocate " + std::to_string(bytes) + " bytes.");
  }
#if defined(MADV_HUGEPAGE)
  if (bytes >= 2 * kHugePage) {
    auto* start = static_cast<char*>(data.buffer().raw_ptr());
    const size_t into_page = reinterpret_cast<uintptr_t>(start) % getpagesize();
    madvise(start - into_page, bytes + into_page, MADV_HUGEPAGE);  // only advice: it may fail
  }
#endif
  return data;
}

}  // namespace ax::cpu
