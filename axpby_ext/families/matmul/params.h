// The entry points, constants and parameters of the kernels that dequantize a weight, make thin
// matmuls, and sum gathered rows.
#pragma once

#include "families/constants.h"
#include "math/quantized.h"
#include "runtime/gpu/kernels/interface.h"

#define AX_MATMUL_KERNELS(X) \
  X(matmul_dequantize) X(matmul_down) X(matmul_up) X(matmul_over_rows) X(matmul_sum_rows)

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

// A thin matmul's thread takes a vector of a half type from each of so many rows at once.
AX_CONST int kThinRun = 8;
AX_CONST int kThinRows = 4;

// Of a threadgroup that sums over rows.
AX_CONST int kThinColumns = 2 * kThinRun;

struct ThinParams {
  int32_t rows;
  int32_t width;
  int32_t rank;
  int32_t large_stride;  // between the contiguous lines of each operand
  int32_t thin_stride;
  float alpha;
  float beta;
};

// Consecutive columns that one thread sums.
AX_CONST int kSumRun = 8;

struct RowSumParams {
  int64_t runs;
  int64_t table_strides[2];
  int64_t place_strides[2];
  Divisor runs_in_row;
  uint32_t table_rows;
  int32_t width;
  int32_t terms;
};

}  // namespace gpu
}  // namespace ax
