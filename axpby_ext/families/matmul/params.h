// The entry points, constants and parameters of the kernels that dequantize a weight, add a
// low-rank update, sum gathered rows, and scan the chunks of the delta rule.
#pragma once

#include "families/constants.h"
#include "math/quantized.h"
#include "runtime/gpu/kernels/interface.h"

#define AX_MATMUL_KERNELS(X) \
  X(matmul_dequantize)       \
  X(matmul_low_rank)         \
  X(matmul_low_rank_of_rows) \
  X(matmul_low_rank_of_factors) X(matmul_sum_rows) X(matmul_scan) X(matmul_invert_lower)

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

// Those of a low-rank update whose types are constants. A result has the type of its like.
AX_CONST int kXBuffer = 0;
AX_CONST int kYBuffer = 1;
AX_CONST int kFactorBuffer = 2;

// A thread takes a vector from each of so many rows at once, and a threadgroup has twice the rows.
AX_CONST int kLowRankRun = 8;
AX_CONST int kLowRankRows = 4;
AX_CONST int kLowRankGroupRows = 2 * kLowRankRows;
AX_CONST int kMostRank = kThreads / kLowRankGroupRows;

// Of a threadgroup that sums over rows.
AX_CONST int kLowRankColumns = 2 * kLowRankRun;

struct LowRankParams {
  int32_t rows;
  int32_t inputs;
  int32_t outputs;
  int32_t rank;
  float scale;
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

// The most tokens in a chunk, and rows of a state.
AX_CONST int kMostChunk = 64;
AX_CONST int kMostStateRows = 128;

// A thread takes so many rows and columns of a state, and a threadgroup all rows of a few columns.
AX_CONST int kScanRun = 4;
AX_CONST int kScanColumns = kThreads / (kMostStateRows / kScanRun) * kScanRun;

// The features of the keys that read the state at a time.
AX_CONST int kScanDepth = 32;

struct ScanParams {
  int64_t heads;
  int32_t chunks;
  int32_t chunk;
  int32_t rows;  // of the state
  int32_t columns;
  int32_t decays_rows;  // whether each row has a decay of its own
};

struct InverseParams {
  int64_t matrices;
  int32_t size;
};

}  // namespace gpu
}  // namespace ax
