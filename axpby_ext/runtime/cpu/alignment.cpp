#include "runtime/cpu/alignment.h"

#include <cstring>

#include "runtime/cpu/view.h"

namespace ax::cpu {

bool is_aligned(const mx::array& a) {
  if (a.size() == 0) return true;
  return (reinterpret_cast<uintptr_t>(a.data<std::byte>()) & (a.itemsize() - 1)) == 0;
}

mx::array aligned(const mx::array& a, const Queue& queue) {
  if (is_aligned(a)) return a;
  int64_t before = 0;  // the elements below the first one's address
  int64_t extent = 1;
  for (size_t axis = 0; axis < a.ndim(); ++axis) {
    const int64_t reach = (a.shape()[axis] - 1) * a.strides()[axis];
    if (reach < 0) before -= reach;
    extent += std::abs(reach);
  }
  // In rows, since the length of an axis has only 32 bits.
  mx::array memory = queue.scratch({static_cast<int>(ceil_div(extent, kBlock)), kBlock}, a.dtype());
  queue.dispatch([to = memory.data<std::byte>(), from = a.data<std::byte>() - before * a.itemsize(),
                  bytes = extent * a.itemsize()] { std::memcpy(to, from, bytes); });
  mx::array copy(a.shape(), a.dtype(), nullptr, {});
  copy.copy_shared_buffer(memory, a.strides(), a.flags(), a.data_size(), before);
  return copy;
}

}  // namespace ax::cpu
