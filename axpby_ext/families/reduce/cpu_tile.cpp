#include "families/reduce/cpu_tile.h"

#include <algorithm>
#include <cstring>

namespace ax::cpu {
namespace {

// Columns that go through the map and the reducer together, a step's worth of rows at a time.
constexpr int64_t kStagedColumns = 256;

// How many bytes ahead of its reads a reducer asks for memory, in each stream.
constexpr int64_t kStreamLookahead = 512;

Rows shifted(Rows rows, int64_t bytes) { return {rows.first + bytes, rows.pitch, rows.item_size}; }

// A loop that must read in order still gets the speed of several streams: while it reads one
// stretch of memory, the next is fetched into the second-level cache from all its eighths at once.
Rows next_stretch(Rows source) {
  constexpr uintptr_t kStream = 65 * 256;  // not a power of two, or they would share cache sets
  constexpr uintptr_t kStretch = kStepTerms * kStream;
  const uintptr_t done = source.first % kStretch;
  return {source.first - done + kStretch + done / kStepTerms, kStream, source.item_size};
}

bool starts_contiguous(const Dims& walk, int slot, int64_t steps) {
  const Dim first = only_slot(walk, slot)[0];
  return first.stride[0] == 1 && first.size >= steps;
}

}  // namespace

TileReducer::TileReducer(const ReduceJob& job, const Tiling& tiling)
    : results_(volume(job.kept)),
      terms_(job.terms),
      down_{job.reduced[0].size, {job.reduced[0].stride[job.leader]}},
      tiling_(tiling),
      is_contiguous_run_(starts_contiguous(tiling.walk, job.leader, terms_ * tiling.columns)),
      reader_(job, tiling.walk),
      ops_(job) {}

States TileReducer::reduce(const Tile& tile, Scratch& space) const {
  const int64_t lanes = round_up(tile.results * tiling_.fold, kPack);
  ops_.start(space.states, lanes);
  reader_.prepare(space.reading);
  switch (tiling_.loop) {
    case Tiling::Loop::columns: take_columns(tile, space); return space.states;
    case Tiling::Loop::short_rows: take_short_rows(tile, space); return space.states;
    default:
      for (int64_t done = 0; done < tile.results; done += tiling_.columns) {
        take_folded(tile, done, space);
      }
      return unfold(tile.results / tiling_.columns, space);
  }
}

Rows TileReducer::rows_at(const std::byte* first, int64_t pitch) const {
  const int size = reader_.term_size();
  return {reinterpret_cast<uintptr_t>(first), pitch * size, size};
}

// One step of `grid.width` lanes, from its rows `first`, `first + gap` and so on.
void TileReducer::take_step(States states, const Grid& grid, int64_t first, int64_t gap,
                            int64_t rows, Scratch& space) const {
  constexpr int64_t kPitch = kStagedColumns + kPack;
  const int64_t start = grid.origin + first * grid.row_steps;
  const Rows source = reader_.source(start, gap * grid.pitch);
  const uintptr_t highest = source.first + std::max<int64_t>(source.pitch, 0) * (rows - 1);
  const bool in_place =
      grid.is_regular && reader_.is_direct() && reader_.holds(highest, grid.width);
  const int64_t row_bytes = grid.width * source.item_size;
  const int64_t lookahead = in_place ? kStreamLookahead : kStagedColumns * source.item_size;

  for (int64_t done = 0; done < grid.width; done += kStagedColumns) {
    const int64_t n = std::min(kStagedColumns, grid.width - done);
    Rows terms = shifted(source, done * source.item_size);
    if (!in_place) {
      for (int64_t r = 0; r < rows; ++r) {
        std::byte* to = space.terms.bytes + r * kPitch * reader_.term_size();
        const std::byte* from =
            reader_.read(start + r * gap * grid.row_steps + done, n, to, space.reading);
        if (from != to) std::memcpy(to, from, n * reader_.term_size());
      }
      terms = rows_at(space.terms.bytes, kPitch);
    }
    // Past the end of a row comes the next one.
    int64_t ahead = done * source.item_size + lookahead;
    if (ahead >= row_bytes) ahead += grid.pitch * source.item_size - row_bytes;
    Rows upcoming = shifted(source, ahead);
    // Asking for rows that do not exist would cost a walk of the page tables each time.
    if (rows < kStepTerms) upcoming.pitch = 0;
    reader_.step()(ops_.from(states, done), terms, upcoming, rows, round_up(n, kPack));
  }
}

// The rows of a step are far apart: memory serves several streams much faster than one. Returns
// the number of rows taken, a multiple of kStepTerms.
int64_t TileReducer::take_streams(States states, const Grid& grid, int64_t rows,
                                  Scratch& space) const {
  const int64_t gap = rows / kStepTerms;
  for (int64_t first = 0; first < gap; ++first) {
    take_step(states, grid, first, gap, kStepTerms, space);
  }
  return gap * kStepTerms;
}

void TileReducer::take_columns(const Tile& tile, Scratch& space) const {
  const Dim& across = tiling_.walk[0];
  const bool contiguous =
      across.stride[0] == 1 && tile.first % across.size + tile.results <= across.size;
  // Rows are evenly spaced only within the first reduced dimension.
  const int64_t run = down_.size >= kStepTerms ? down_.size : terms_;
  for (int64_t row = tile.begin; row < tile.end;) {
    const int64_t rows = std::min(tile.end - row, run - row % run);
    const Grid grid{row * results_ + tile.first, tile.results, results_, down_.stride[0],
                    contiguous && run == down_.size};
    const int64_t taken = take_streams(space.states, grid, rows, space);
    if (taken < rows) take_step(space.states, grid, taken, 1, rows - taken, space);
    row += rows;
  }
}

void TileReducer::take_short_rows(const Tile& tile, Scratch& space) const {
  const int64_t lanes = round_up(tile.results, kPack);
  const int64_t start = tile.first * terms_;
  const int64_t n = tile.results * terms_;
  const std::byte* terms = reader_.read(start, n, space.terms.bytes, space.reading);
  transpose(terms, terms_, terms_, tile.results, reader_.term_size(), space.transposed_terms.bytes,
            lanes);

  reader_.step()(space.states, rows_at(space.transposed_terms.bytes, lanes),
                 next_stretch(reader_.source(start, 0)), terms_, lanes);
}

// The terms of `columns` results, which follow one another in the walk.
void TileReducer::take_folded(const Tile& tile, int64_t result, Scratch& space) const {
  const int64_t width = tiling_.fold * tiling_.columns;
  const int64_t most_rows = round_up(ceil_div(kStepTerms * kStagedColumns, width), kStepTerms);
  const States states = ops_.from(space.states, result * tiling_.fold);
  const int64_t origin = (tile.first + result) * terms_;
  const int64_t end = origin + tile.end * tiling_.columns;
  int64_t start = origin + tile.begin * tiling_.columns;
  if (end - start >= kMinStreamedTerms && is_contiguous_run_) {
    const Grid grid{start, width, width, width, true};
    start += width * take_streams(states, grid, (end - start) / width, space);
  }
  while (start < end) {
    const int64_t n = std::min(most_rows * width, end - start);
    const Rows terms = rows_at(reader_.read(start, n, space.terms.bytes, space.reading), width);
    const Rows upcoming = next_stretch(reader_.source(start, 0));
    reader_.step()(states, terms, upcoming, n / width, width);
    if (const int64_t loose = n % width) {
      // The last pack runs over into lanes that have no term in this row.
      const Rows last = shifted(terms, n / width * terms.pitch);
      ops_.copy(ops_.from(states, loose), space.spared_states, kPack);
      reader_.step()(states, last, upcoming, 1, round_up(loose, kPack));
      ops_.copy(space.spared_states, ops_.from(states, loose), kPack);
    }
    start += n;
  }
}

// Merges the lanes of each result. Transposed, the lanes to be merged are the two halves.
States TileReducer::unfold(int64_t runs, Scratch& space) const {
  if (tiling_.fold == 1) return space.states;
  const int64_t columns = tiling_.columns;
  const States states = space.transposed_states;
  ops_.transpose(space.states, states, runs, tiling_.fold * columns);
  for (int64_t half = tiling_.fold / 2; half > 0; half /= 2) {
    const int64_t lanes = half * columns * runs;
    ops_.merge(states, ops_.from(states, lanes), round_up(lanes, kPack));
  }
  if (columns == 1) return states;
  ops_.transpose(states, space.states, columns, runs);
  return space.states;
}

}  // namespace ax::cpu
