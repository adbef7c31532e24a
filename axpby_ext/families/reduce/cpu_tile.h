// Reduces one tile. Every loop hands the reducer rows of terms with a lane for each column;
// cpu_tiling.h says what the rows and the columns are.
#pragma once

#include "families/reduce/cpu_results.h"
#include "families/reduce/cpu_terms.h"
#include "families/reduce/cpu_tiling.h"

namespace ax::cpu {

constexpr int64_t kWidestItem = 8;

// Kernels run past the lanes in use, to the end of a pack. The slack also keeps fields and rows
// from sharing cache sets.
template <int64_t kLanes>
struct StateBlock {
  static constexpr int64_t kPitch = kLanes + 2 * kPack;
  alignas(64) std::byte bytes[kMaxStateFields * kPitch * kWidestItem];

  operator States() { return {bytes, kPitch}; }
};

struct TermBlock {
  alignas(64) std::byte bytes[kStepTerms * (kMaxFoldedLanes + 2 * kPack) * kWidestItem];
};

// Some results, and a range of the terms of each.
struct Tile {
  int64_t first;
  int64_t results;
  int64_t begin;
  int64_t end;
};

class TileReducer {
 public:
  struct Scratch {
    StateBlock<kMaxTileLanes> states;
    StateBlock<kMaxFoldedLanes> transposed_states;
    StateBlock<0> spared_states;
    TermBlock terms;
    TermBlock transposed_terms;
    TermReader::Scratch reading;
  };

  TileReducer(const ReduceJob& job, const Tiling& tiling);

  // The states of a tile's results, in order.
  States reduce(const Tile& tile, Scratch& space) const;

 private:
  // Rows of terms.
  struct Grid {
    int64_t origin;  // the step of the walk that the first starts at
    int64_t width;
    int64_t row_steps;  // from one row to the next in the walk
    int64_t pitch;      // and in the leading operand's memory
    bool is_regular;    // whether rows are contiguous there, and `pitch` apart
  };

  [[nodiscard]] Rows rows_at(const std::byte* first, int64_t pitch) const;
  void take_step(States states, const Grid& grid, int64_t first, int64_t gap, int64_t rows,
                 Scratch& space) const;
  int64_t take_streams(States states, const Grid& grid, int64_t rows, Scratch& space) const;
  void take_columns(const Tile& tile, Scratch& space) const;
  void take_short_rows(const Tile& tile, Scratch& space) const;
  void take_folded(const Tile& tile, int64_t result, Scratch& space) const;
  States unfold(int64_t runs, Scratch& space) const;

  int64_t results_;
  int64_t terms_;
  Dim down_;  // the first reduced dimension, with the leading operand's stride
  Tiling tiling_;
  bool is_contiguous_run_;  // of the terms of `columns` results, in the leading operand
  TermReader reader_;
  StateOps ops_;
};

}  // namespace ax::cpu
