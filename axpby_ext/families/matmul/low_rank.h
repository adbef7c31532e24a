// The update of a LoRA layer as one primitive, and its gradients as another. From matmuls and casts
// they are some thirty, and on CUDA a step of a few thousand tokens waits for the host.
#pragma once

#include <optional>

#include "core/primitive.h"

namespace ax {

// base[..., N] + scale * x[..., K] @ a[K, R] @ b[R, N], in the type of `base`. Empty unless the
// device has our kernels, and they suit these arrays.
std::optional<mx::array> low_rank_update(const mx::array& x, const mx::array& base,
                                         const mx::array& a, const mx::array& b, double scale,
                                         mx::Stream stream);

}  // namespace ax
