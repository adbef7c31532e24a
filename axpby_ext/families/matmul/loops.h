// The inner loops that turn a tile of an operand into float32.
#pragma once

#include <cstddef>

#include "math/quantized.h"
#include "runtime/cpu/loops.h"

namespace ax::cpu {

// For `packs` packs of codes, each with a scale and a bias of its own.
using Dequantizer = void (*)(const std::byte* codes, const float* scales, const float* biases,
                             float* to, int64_t packs);

// For `rows` rows of a half type. Strides and pitches are in elements.
using Widener = void (*)(const std::byte* from, int64_t stride, float* to, int64_t pitch,
                         int64_t rows, int64_t columns);

struct MatmulLoops {
  Dequantizer (*dequantizer)(QuantizationMode mode, int bits);
  Widener (*widener)(Type type);  // null unless it is a half type
};

AX_DECLARE_LOOPS(MatmulLoops, matmul_loops)

}  // namespace ax::cpu
