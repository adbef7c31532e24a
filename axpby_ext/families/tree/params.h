// The entry points, constants and parameters of the kernels that take many contiguous arrays in one
// launch. Their constants follow those of the elementwise kernels.
#pragma once

#include "families/map/params.h"

#define AX_TREE_KERNELS(X) X(tree_map) X(tree_squares)

namespace ax {
namespace gpu {

AX_DEFINE_CONSTANTS(AX_TREE_CONSTANTS)

// Metal binds 31 buffers at most, one of them for the parameters. A map has each leaf's inputs in
// turn, the shared ones at the end of the inputs, and then each leaf's outputs.
AX_CONST int kTreeInputs = 20;
AX_CONST int kTreeOutputs = 10;
AX_CONST int kMapLeaves = 9;
AX_CONST int kSquaresLeaves = 3 * kMapLeaves;

// A thread squares this many runs of this many elements.
AX_CONST int kSquaresRuns = 8;
AX_CONST int kSquaresRun = 8;
AX_CONST int kSquaresPerGroup = kThreads * kSquaresRuns * kSquaresRun;

// A leaf's threadgroups start at `first_group`, which ascends. For a leaf that is absent, it is the
// largest number there is.
struct TreeMapParams {
  int64_t size[kMapLeaves];
  float numbers[kMaxNumbers];
  uint32_t first_group[kMapLeaves + 1];
};

struct TreeSquaresParams {
  int64_t size[kSquaresLeaves];
  int64_t first_partial;  // each threadgroup writes one
  uint32_t first_group[kSquaresLeaves + 1];
};

}  // namespace gpu
}  // namespace ax
