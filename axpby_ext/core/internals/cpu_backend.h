// MLX's queue of work for a CPU stream. It holds a primitive's inputs and outputs until the work
// has run, so the work may keep bare pointers to them.
// A change shows as: a use after free in `make metal-sanitize`.
#pragma once

#include "mlx/backend/cpu/encoder.h"

namespace ax::internals {

// Not through the encoder's `dispatch`, which is inline and may have to wake a thread that waits in
// MLX. Built by clang, a library has its own table of libstdc++'s waiters, and would wake nobody.
template <class Work>
void enqueue_on_cpu(Work&& work, mlx::core::Stream stream) {
  mlx::core::scheduler::enqueue(stream, std::forward<Work>(work));
}

inline void keep_on_cpu(const mlx::core::array& temporary, mlx::core::Stream stream) {
  mlx::core::cpu::get_command_encoder(stream).add_temporary(temporary);
}

}  // namespace ax::internals
