// Where a family's CPU work goes. The work need not keep its arrays: MLX holds a primitive's inputs
// and outputs until the stream has run it.
#pragma once

#include "core/dims.h"
#include "core/internals/cpu_backend.h"
#include "runtime/cpu/float_mode.h"
#include "runtime/cpu/memory.h"

namespace ax::cpu {

// Its type lets a call of `run` find the overloads that families declare in this namespace.
struct Queue {
  mx::Stream stream;

  template <class Work>
  void dispatch(Work&& work) const {
    internals::enqueue_on_cpu(
        [work = std::forward<Work>(work)]() mutable {
          const DefaultFloatMode mode;
          work();
        },
        stream);
  }

  // Row-major memory that lasts until the primitive's work has run.
  [[nodiscard]] mx::array scratch(mx::Shape shape, mx::Dtype dtype) const {
    mx::array temporary(std::move(shape), dtype, nullptr, {});
    temporary.set_data(allocate(temporary.nbytes()));
    internals::keep_on_cpu(temporary, stream);
    return temporary;
  }
};

}  // namespace ax::cpu
