// The entry point, constants and parameters of the kernel that dequantizes a weight.
#pragma once

#include "families/constants.h"
#include "math/quantized.h"
#include "runtime/gpu/kernels/interface.h"

#define AX_MATMUL_KERNELS(X) X(matmul_dequantize)

namespace ax {
namespace gpu {

AX_DEFINE_CONSTANTS(AX_MATMUL_CONSTANTS)

// The buffers. The first three are the walk's slots too.
AX_CONST int kWordsBuffer = 0;
AX_CONST int kScalesBuffer = 1;
AX_CONST int kBiasesBuffer = 2;
AX_CONST int kWeightBuffer = 3;

// A run is this many consecutive codes: whole bytes at any width, and one vector of a half type.
AX_CONST int kCodeRun = 8;

// Each thread takes this many, with all their loads in flight at once.
AX_CONST int kCodeRuns = 4;

struct DequantizeParams {
  int64_t runs;
  uint32_t group_shift;  // from a run's place in its row to its group's
  WalkDim columns;       // its size is the runs in a row; its strides are those of the last axes
  WalkDim rows[AX_IN_USE(spec::rank(), kWalkDims)];
};

}  // namespace gpu
}  // namespace ax
