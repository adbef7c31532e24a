// The entry points, constants and parameters of the elementwise kernels.
#pragma once

#include "math/program.h"
#include "runtime/gpu/kernels/interface.h"

#define AX_MAP_KERNELS(X) \
  X(map_contiguous) X(map_strided_32) X(map_strided_64) X(map_tiled_32) X(map_tiled_64)

#define AX_MAP_CONSTANTS(X)                                                 \
  X(int, inputs, 2)                                                         \
  X(Type, domain, 3) /* that the steps compute in */                        \
  X(int, width, 4)   /* consecutive elements that a thread takes at once */ \
  X(int, rank, 5)    /* dimensions in use */                                \
  X(bool, wraps, 7)  /* whether positions have a period */                  \
  X(int, runs, 15)   /* that a thread takes: 1 or kMapRuns */               \
  X(int, numbers, 18)                                                       \
  X(int, steps, 19)                                                         \
  X(int, outputs, 20)                                                       \
  X(uint32_t, results, 21)                                                  \
  X(uint32_t, walk_slots, 22) /* of each input */                           \
  X(uint32_t, more_walk_slots, 23)

// The program's steps are constants too, so the compiler unrolls the interpreter and folds it away.
#define AX_STEP_CONSTANTS(X)              \
  AX_SIX_STEPS(X, 24, 25, 26, 27, 28, 29) \
  AX_SIX_STEPS(X, 30, 31, 32, 33, 34, 35) \
  AX_SIX_STEPS(X, 36, 37, 38, 39, 40, 41) \
  AX_SIX_STEPS(X, 42, 43, 44, 45, 46, 47) \
  AX_SIX_STEPS(X, 48, 49, 50, 51, 52, 53) \
  AX_SIX_STEPS(X, 54, 55, 56, 57, 58, 59) \
  AX_SIX_STEPS(X, 60, 61, 62, 63, 64, 65) \
  AX_SIX_STEPS(X, 66, 67, 68, 69, 70, 71)
#define AX_SIX_STEPS(X, a, b, c, d, e, f) \
  X(uint32_t, step##a, a)                 \
  X(uint32_t, step##b, b)                 \
  X(uint32_t, step##c, c) X(uint32_t, step##d, d) X(uint32_t, step##e, e) X(uint32_t, step##f, f)

namespace ax {
namespace gpu {

AX_DEFINE_CONSTANTS(AX_MAP_CONSTANTS)
AX_DEFINE_CONSTANTS(AX_STEP_CONSTANTS)

AX_CONST int kFirstStepConstant = 24;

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
