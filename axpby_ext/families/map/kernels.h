// The entry points of the elementwise kernels. A dialect header must come first.
#pragma once

#include "families/map/kernels_tile.h"

using namespace ax::gpu;

#define AX_MAP_BUFFERS                                                          \
  AX_FOUR_BUFFERS(AX_INPUT, 0, 1, 2, 3), AX_FOUR_BUFFERS(AX_INPUT, 4, 5, 6, 7), \
      AX_FOUR_BUFFERS(AX_INPUT, 8, 9, 10, 11), AX_FOUR_BUFFERS(AX_OUTPUT, 12, 13, 14, 15)
#define AX_GATHER_BUFFERS                                                         \
  const MapBuffers buffers = {{b0, b1, b2, b3, b4, b5, b6, b7, b8, b9, b10, b11}, \
                              {b12, b13, b14, b15}}

AX_KERNEL map_contiguous(AX_MAP_BUFFERS, AX_PARAMS(MapParams, 16)) {
  AX_GATHER_BUFFERS;
  map_in_order<int64_t>(buffers, MapWork{params.size, params.period, params.numbers, nullptr, 0},
                        AX_POSITION);
}

// Kernels that compute offsets come in two widths.
#define AX_INDEXED_KERNELS(bits)                                                               \
  AX_KERNEL map_strided_##bits(AX_MAP_BUFFERS, AX_PARAMS(StridedMapParams, 16)) {              \
    AX_GATHER_BUFFERS;                                                                         \
    const MapWork work = {params.map.size, params.map.period, params.map.numbers, params.dims, \
                          spec::rank()};                                                       \
    map_in_order<int##bits##_t>(buffers, work, AX_POSITION);                                   \
  }                                                                                            \
  AX_KERNEL map_tiled_##bits(AX_MAP_BUFFERS, AX_PARAMS(TiledMapParams, 16)) {                  \
    AX_SHARED Tile tile;                                                                       \
    AX_GATHER_BUFFERS;                                                                         \
    map_tile<int##bits##_t>(buffers, params, tile, AX_POSITION);                               \
  }

AX_INDEXED_KERNELS(32)
AX_INDEXED_KERNELS(64)
