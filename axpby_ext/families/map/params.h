// The entry points, constants and parameters of the elementwise kernels.
#pragma once

#include "families/constants.h"
#include "math/program.h"
#include "runtime/gpu/kernels/interface.h"

#define AX_MAP_KERNELS(X) \
  X(map_contiguous) X(map_strided_32) X(map_strided_64) X(map_tiled_32) X(map_tiled_64)

namespace ax {
namespace gpu {

AX_DEFINE_CONSTANTS(AX_MAP_CONSTANTS)
AX_DEFINE_CONSTANTS(AX_STEP_CONSTANTS)

AX_CONST int kFirstStepConstant = 4;

// Among the buffers' types and accesses, the outputs follow the inputs.
AX_CONST int kFirstOutput = kMaxInputs;

// The most runs of elements that a thread loads before it computes, to fill the bus.
AX_CONST int kMapRuns = 2;

// The side of a tile, and the consecutive elements that a thread takes of it.
AX_CONST int kTileSide = 64;
AX_CONST int kTileRun = 4;

struct MapParams {
  int64_t size;
  int64_t period;
  float numbers[kMaxNumbers];
};

struct StridedMapParams {
  MapParams map;
  WalkDim dims[AX_IN_USE(spec::rank(), kWalkDims)];
};

// The first two of `tiles` step from tile to tile, across and down; `across` and `down` step from
// element to element.
struct TiledMapParams {
  MapParams map;  // its size counts tiles
  WalkDim across;
  WalkDim down;
  WalkDim tiles[AX_IN_USE(spec::rank(), kWalkDims)];
};

}  // namespace gpu
}  // namespace ax
