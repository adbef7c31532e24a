// A matmul on CUDA, by MLX's own. A quantized weight is dequantized for it first.
#pragma once

#include <functional>

#include "families/matmul/params.h"
#include "families/matmul/plan.h"
#include "runtime/gpu/queue.h"

namespace ax::gpu {

AX_DECLARE_KERNELS(matmul, AX_MATMUL_KERNELS)
AX_DECLARE_CONSTANTS(MatmulConstants, BufferConstants, AX_MATMUL_CONSTANTS)

// Unlike the CPU's, these two give the job's output its memory.
void run(const MatmulJob& job, const Queue& queue);
void run(const GroupedJob& job, const Queue& queue);

void run(const RowSumJob& job, const Queue& queue);

// `out` may have the memory of y.
void run(const LowRankJob& job, const mx::array& out, const Queue& queue);

// The gradients are those of a, of b, and perhaps of x.
void run_backward(const LowRankJob& job, std::span<const mx::array> gradients, const Queue& queue);

void run(const ScanJob& job, const Queue& queue);
void run(const InverseJob& job, const Queue& queue);

// Whether it is row-major, and starts on a vector's boundary.
bool is_packed(const mx::array& a, const Queue& queue);

// Itself if it is, and otherwise a copy.
mx::array packed(const mx::array& a, const Queue& queue);

// MLX's CUDA kernels assume that an operand starts on a vector's boundary, and some misread one
// that is reversed. Any such operand is copied.
mx::array readable(const mx::array& a, mx::Dtype dtype, const Queue& queue);

// If it is less than the result's columns, a quantized weight is multiplied in parts.
int64_t columns_in_part(const MatmulJob& job);

// A weight's w, scales and, in the affine mode, biases.
using Tables = std::vector<mx::array>;

Tables tables_of(const MatmulJob& job);

// Whether MLX has a quantized kernel that is right for this job, and fast for a few rows.
bool mlx_takes_tables(const MatmulJob& job);

// The columns of the result whose weights take about `bytes` once they are dequantized.
int64_t columns_within(const MatmulJob& job, int64_t bytes);

// The lazy product with a dense weight.
using Multiply = std::function<mx::array(const mx::array& weight)>;

// Makes the job's output, `part` columns at a time. Each part is dequantized into memory that the
// next one uses again, so however far the host runs ahead of the GPU, there is one such weight.
void multiply_dequantized(const MatmulJob& job, int64_t part, const Multiply& multiply,
                          const Queue& queue);

}  // namespace ax::gpu
