// The primitives behind families/tree/op.h. Nothing here checks its arguments.
#pragma once

#include "core/operand.h"
#include "core/primitive.h"

namespace ax {

// alpha * x + beta * y for each pair, in `dtype` or else the type of x.
Arrays axpby_leaves(const Arrays& xs, const Arrays& ys, const Operand& alpha, const Operand& beta,
                    std::optional<mx::Dtype> dtype, mx::Stream stream);

// Each leaf times a real factor. Integers give float32.
Arrays scale_leaves(const Arrays& leaves, const mx::array& factor, mx::Stream stream);

// float32, or float64 if a leaf is.
mx::array norm_of_leaves(const Arrays& leaves, mx::Stream stream);

}  // namespace ax
