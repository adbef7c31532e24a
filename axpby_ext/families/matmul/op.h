// MLX's matmuls, with their arguments. On Metal, on a CPU with no BLAS, and on CUDA without
// shortcuts, they are MLX's calls.
#pragma once

#include <optional>
#include <string>

#include "families/matmul/grouped.h"

namespace ax {

// Whether this family's kernels run there. Those are CUDA's, which tests run on an emulator too.
bool has_matmul_kernels(mx::Stream stream);

mx::array matmul(const mx::array& a, const mx::array& b, mx::Stream stream);

mx::array addmm(const mx::array& c, const mx::array& a, const mx::array& b, double alpha,
                double beta, mx::Stream stream);

struct QuantizationOptions {
  bool transpose;
  std::optional<int64_t> group_size;
  std::optional<int64_t> bits;
  std::string mode;
};

mx::array quantized_matmul(const mx::array& x, const mx::array& w, const mx::array& scales,
                           const std::optional<mx::array>& biases,
                           const QuantizationOptions& options, mx::Stream stream);

// Each of rows[R, K] by its expert's matrix in weights[E, K, N]. Both are floats, and not empty.
mx::array grouped_matmul(const mx::array& rows, const mx::array& weights, const mx::array& experts,
                         mx::Stream stream);

mx::array grouped_quantized_matmul(const mx::array& rows, const mx::array& w,
                                   const mx::array& scales, const std::optional<mx::array>& biases,
                                   const QuantizationOptions& options, const mx::array& experts,
                                   mx::Stream stream);

}  // namespace ax
