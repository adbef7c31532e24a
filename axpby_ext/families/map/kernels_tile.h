// The elementwise kernel for transposed inputs.
#pragma once

#include "families/map/kernels_runs.h"

namespace ax {
namespace gpu {

// A tile's threads form lines of kTileSide / kTileRun, and cover it in this many passes.
AX_CONST int kTileLines = kThreads * kTileRun / kTileSide;
AX_CONST int kTilePasses = kTileSide / kTileLines;
// The odd pitch spreads a column over the memory banks.
AX_CONST int kTilePitch = kTileSide + 1;

struct Tile {
  uint32_t words[kTileSide * kTilePitch];
};

struct TileShare {
  InputRuns<kTileRun> pass[kTilePasses];
};

AX_FN bool is_transposed(int input) { return access_at(input) >= Access::transposed_vector; }

// Swaps the rows and columns of one 32-bit word of an input's elements.
AX_SWITCH void transpose_word(AX_THREAD TileShare& share, int input, bool high, AX_GROUP Tile& tile,
                              int line, int along) {
  barrier();
  AX_UNROLL
  for (int i = 0; i < kTilePasses * kTileRun; ++i) {
    const Bits x = share.pass[i / kTileRun].of[input].at[i % kTileRun];
    const int row = line + i / kTileRun * kTileLines;
    tile.words[row * kTilePitch + along + i % kTileRun] = high ? x.high : x.low;
  }
  barrier();
  AX_UNROLL
  for (int i = 0; i < kTilePasses * kTileRun; ++i) {
    AX_THREAD Bits& x = share.pass[i / kTileRun].of[input].at[i % kTileRun];
    const int column = line + i / kTileRun * kTileLines;
    const uint32_t word = tile.words[(along + i % kTileRun) * kTilePitch + column];
    x = high ? Bits{x.low, word} : Bits{word, x.high};
  }
}

template <class Index>
AX_FN void map_rectangle(const AX_THREAD MapBuffers& buffers, AX_PARAM TiledMapParams& p,
                         AX_GROUP Tile& tile, Offsets<Index> corner, int rows, int columns,
                         int member) {
  const int line = member / (kTileSide / kTileRun);
  const int along = member % (kTileSide / kTileRun) * kTileRun;

  TileShare share;
  AX_UNROLL
  for (int pass = 0; pass < kTilePasses; ++pass) {
    AX_UNROLL
    for (int input = 0; input < kInputs; ++input) {
      if (input >= spec::inputs()) break;
      const int slot = walk_slot(input);
      const int k = line + pass * kTileLines;
      const bool flip = is_transposed(input);
      const Index step = Index(flip ? p.down.stride[slot] : p.across.stride[slot]);
      const Index pitch = Index(flip ? p.across.stride[slot] : p.down.stride[slot]);
      const bool inside = k < (flip ? columns : rows) && along < (flip ? rows : columns);
      const int count = inside ? (flip ? rows : columns) - along : 0;
      const Index offset = inside ? corner.of[slot] + k * pitch + along * step : Index(0);
      share.pass[pass].of[input] =
          load_input<kTileRun>(buffers.in[input], input, offset, step, count);
    }
  }
  AX_UNROLL
  for (int input = 0; input < kInputs; ++input) {
    if (input >= spec::inputs()) break;
    if (!is_transposed(input)) continue;
    transpose_word(share, input, false, tile, line, along);
    if (size_of(type_at(input)) == 8) transpose_word(share, input, true, tile, line, along);
  }
  AX_UNROLL
  for (int pass = 0; pass < kTilePasses; ++pass) {
    const int row = line + pass * kTileLines;
    if (row >= rows) continue;
    const Index offset = corner.of[kMaxOperands] + row * Index(p.down.stride[kMaxOperands]) + along;
    finish_run(buffers, p.map.numbers, p.map.period, offset, columns - along, share.pass[pass]);
  }
}

// A threadgroup takes a square of the output, so that every input is read along its own rows.
template <class Index>
AX_FN void map_tile(const AX_THREAD MapBuffers& buffers, AX_PARAM TiledMapParams& p,
                    AX_GROUP Tile& tile, Position at) {
  if (int64_t(at.group) >= p.map.size) return;
  const Index number = Index(at.group);
  const Index band = divide(number, p.tiles[0].size);
  const Index left = (number - band * Index(p.tiles[0].size.value)) * kTileSide;
  const Index top =
      (band - divide(band, p.tiles[1].size) * Index(p.tiles[1].size.value)) * kTileSide;
  const int columns = count_before(Index(p.across.size.value), left, kTileSide);
  const int rows = count_before(Index(p.down.size.value), top, kTileSide);
  const Offsets<Index> corner = offsets_at(p.tiles, spec::rank(), number);
  // With constant sides no load is under a branch, so all are in flight before the first is needed.
  const int member = at.member & (kThreads - 1);  // tells the compiler its range
  if (rows == kTileSide && columns == kTileSide) {
    map_rectangle(buffers, p, tile, corner, kTileSide, kTileSide, member);
  } else {
    map_rectangle(buffers, p, tile, corner, rows, columns, member);
  }
}

}  // namespace gpu
}  // namespace ax
