// Ops on all the leaves of a tree.
#pragma once

#include "core/leaves.h"
#include "core/operand.h"
#include "mlx/distributed/distributed.h"

namespace ax {

using Group = std::optional<mx::distributed::Group>;

// Each result has `dtype`, or else the type of its leaf of `xs`.
Arrays tree_axpby(const Leaves& xs, const Leaves& ys, const Operand& alpha, const Operand& beta,
                  std::optional<mx::Dtype> dtype, mx::Stream stream);

// With a group, the norm of the leaves of all its processes.
mx::array global_norm(const Leaves& tree, const Group& group, mx::Stream stream);

// The clipped leaves, and the norm before clipping.
std::pair<Arrays, mx::array> clip_grad_norm(const Leaves& gradients, const Operand& max_norm,
                                            const Group& group, mx::Stream stream);

}  // namespace ax
