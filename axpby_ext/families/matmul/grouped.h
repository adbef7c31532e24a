// The primitives of a mixture of experts. They have gradients of any order, and no jvp or vmap.
#pragma once

#include "families/matmul/primitive.h"

namespace ax {

// [R, N] from rows [R, K] and a stack [E, K, N], or the tables of a quantized one. `experts`
// is as in GroupedJob, and is trusted: it must come from a sort of indices that are in range.
mx::array grouped_product(Arrays inputs, const std::optional<Quantization>& format,
                          const mx::array& experts, mx::Stream stream);

// As in RowSumJob. Row r of `owners` lists the rows of the result that take row r of the table. So
// the gradient is the same op with those two exchanged, and no scatter.
mx::array sum_rows(const mx::array& table, const mx::array& places, const mx::array& owners,
                   mx::Stream stream);

}  // namespace ax
