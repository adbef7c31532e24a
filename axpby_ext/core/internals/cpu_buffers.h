// The buffers of MLX's CPU build, each of which is the address of a header before its bytes.
// A change shows as: the tests of the view "foreign" failing.
#pragma once

#include "mlx/array.h"

namespace ax::internals {

// The same elements, in a buffer that starts at the first of them and is not the allocator's. That
// is what mx.asarray makes of a NumPy slice on a Mac; elsewhere it copies.
inline mlx::core::array as_foreign(const mlx::core::array& view) {
  namespace allocator = mlx::core::allocator;
  const allocator::Buffer start(static_cast<char*>(allocator::Buffer(view.buffer()).ptr()) +
                                view.offset());
  mlx::core::array foreign(view.shape(), view.dtype(), nullptr, {});
  foreign.set_data(allocator::Data(start, [view](allocator::Buffer) {}), view.data_size(),
                   view.strides(), view.flags());
  foreign.set_status(mlx::core::array::Status::available);
  return foreign;
}

}  // namespace ax::internals
