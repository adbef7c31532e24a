// A matmul on CUDA, by MLX's own unless it is thin. A quantized weight is dequantized for it first.
#pragma once

#include "families/matmul/params.h"
#include "families/matmul/plan.h"
#include "runtime/gpu/queue.h"

namespace ax::gpu {

AX_DECLARE_KERNELS(matmul, AX_MATMUL_KERNELS)
AX_DECLARE_CONSTANTS(MatmulConstants, BufferConstants, AX_MATMUL_CONSTANTS)

// Unlike the CPU's, it gives the job's output its memory.
void run(const MatmulJob& job, const Queue& queue);

// If it is less than the result's columns, a quantized weight is multiplied in parts.
int64_t columns_in_part(const MatmulJob& job);

// Makes `out` if the matmul is thin, and has layouts that our kernels for those take.
bool multiply_thin(const MatmulJob& job, mx::array& out, const Queue& queue);

// A weight's w, scales and, in the affine mode, biases.
using Tables = std::vector<mx::array>;

// x @ weight. The weight is dequantized into memory that the next call uses again, so however far
// the host runs ahead of the GPU, there is one dequantized weight.
mx::array dequantize_and_multiply(const mx::array& x, const Tables& tables,
                                  const Quantization& format, mx::Dtype dtype, const Queue& queue);

}  // namespace ax::gpu
