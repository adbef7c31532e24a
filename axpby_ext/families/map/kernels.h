// The entry points of the elementwise kernels. A dialect header must come first.
#pragma once

#include "families/map/kernels_tile.h"

using namespace ax::gpu;

#define AX_MAP_BUFFERS \
  AX_INPUT(a, 0), AX_INPUT(b, 1), AX_INPUT(c, 2), AX_INPUT(d, 3), AX_OUTPUT(out, 4)

AX_KERNEL map_contiguous(AX_MAP_BUFFERS, AX_PARAMS(MapParams, 5)) {
  map_in_order<int64_t>(MapBuffers{{a, b, c, d}, out}, params, nullptr, 0, AX_POSITION);
}

// Kernels that compute offsets come in two widths.
#define AX_INDEXED_KERNELS(bits)                                                        \
  AX_KERNEL map_strided_##bits(AX_MAP_BUFFERS, AX_PARAMS(StridedMapParams, 5)) {        \
    map_in_order<int##bits##_t>(MapBuffers{{a, b, c, d}, out}, params.map, params.dims, \
                                spec::rank(), AX_POSITION);                             \
  }                                                                                     \
  AX_KERNEL map_tiled_##bits(AX_MAP_BUFFERS, AX_PARAMS(TiledMapParams, 5)) {            \
    AX_SHARED Tile tile;                                                                \
    map_tile<int##bits##_t>(MapBuffers{{a, b, c, d}, out}, params, tile, AX_POSITION);  \
  }

AX_INDEXED_KERNELS(32)
AX_INDEXED_KERNELS(64)
