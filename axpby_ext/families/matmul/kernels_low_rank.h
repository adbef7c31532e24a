// y + scale * x @ a @ b and its gradients, for a rank that is a small multiple of 8. Each kernel
// passes once over x and y, so it needs no tensor core. All between its loads and its stores is
// float32, and sums have one order.
#pragma once

#include "families/matmul/params.h"
#include "runtime/gpu/kernels/fold.h"
#include "runtime/gpu/kernels/memory.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

typedef Run<float, kLowRankRun> Vector;

// A vector of the rank for each of as many columns.
typedef Run<Vector, kLowRankRun> FactorTile;

// x with a, which has the rank last, or y with b, which has it first.
struct Side {
  Input rows;
  Input factor;
  Type type;
  int width;
  bool rank_last;
};

struct LowRankScratch {
  float sums[kSimdGroups][kLowRankColumns * kLowRankRun];
  float narrow[kLowRankGroupRows][kMostRank];
};

// Of memory, as the caches move it.
AX_CONST int kSectorBytes = 32;

// CUDA's compiler saves registers by putting each load beside its use, so that a thread waits for
// them in turn. With this it waits only for the last cache.
AX_FN void prefetch(Input address) {
  AX_PER_DIALECT((void)address, asm volatile("prefetch.global.L2 [%0];" ::"l"(address)), );
}

// Neighbouring lanes must read neighbouring parts of the factor, which is most of what is read. So
// a thread's columns are one vector if the rank comes first, and else lie a SIMD group apart.
AX_FN int first_column(Side side, int place) {
  const int lane = place % kSimdWidth;
  return side.rank_last ? (place - lane) * kLowRankRun + lane : place * kLowRankRun;
}

// It is 0 beyond the width.
AX_FN FactorTile load_factor(Side side, int ranks, int column, int rank) {
  const Type type = type_at(kFactorBuffer);
  FactorTile tile = {};
  AX_UNROLL
  for (int i = 0; i < kLowRankRun; ++i) {
    if (side.rank_last) {
      const int own = column + i * kSimdWidth;
      if (own < side.width)
        tile.at[i] = load_floats<kLowRankRun>(side.factor, type, own * ranks + rank);
    } else {
      const Vector line =
          load_floats<kLowRankRun>(side.factor, type, (rank + i) * side.width + column);
      AX_UNROLL
      for (int j = 0; j < kLowRankRun; ++j) tile.at[j].at[i] = line.at[j];
    }
  }
  return tile;
}

AX_FN Vector load_columns(Side side, int64_t row, int column) {
  const int64_t index = row * side.width + column;
  if (!side.rank_last) return load_floats<kLowRankRun>(side.rows, side.type, index);
  Vector values = {};
  AX_UNROLL
  for (int i = 0; i < kLowRankRun; ++i) {
    if (column + i * kSimdWidth < side.width)
      values.at[i] = to_float(load(side.rows, side.type, index + i * kSimdWidth), side.type);
  }
  return values;
}

AX_FN void store_columns(Side side, Output out, int64_t row, int column, Vector values) {
  const int64_t index = row * side.width + column;
  Run<Bits, kLowRankRun> bits;
  AX_UNROLL
  for (int i = 0; i < kLowRankRun; ++i) {
    bits.at[i] = bits_of(values.at[i]);
    if (side.rank_last && column + i * kSimdWidth < side.width)
      store(out, side.type, index + i * kSimdWidth, bits.at[i]);
  }
  if (!side.rank_last) store_vector<kLowRankRun>(out, side.type, index, bits);
}

// Two lanes add their sums, and each keeps one half. That takes a fifth of the shuffles that
// folding each sum over all lanes would.
template <int N>
AX_FN Run<float, N / 2> trade_halves(Run<float, N> sums, int lane, int mask) {
  const bool upper = (lane & mask) != 0;
  Run<float, N / 2> kept;
  AX_UNROLL
  for (int i = 0; i < N / 2; ++i) {
    const float given = upper ? sums.at[i] : sums.at[i + N / 2];
    kept.at[i] = (upper ? sums.at[i + N / 2] : sums.at[i]) +
                 math::from_bits(shuffle_word(math::to_bits(given), mask));
  }
  return kept;
}

// Over the lanes that have the same lowest bit. Lane 2 i + b gets the i-th sixteenth of the sums.
template <int N>
AX_FN Run<float, N / 16> spread_over_pairs(Run<float, N> sums, int lane) {
  return trade_halves(trade_halves(trade_halves(trade_halves(sums, lane, 16), lane, 8), lane, 4),
                      lane, 2);
}

// Half a threadgroup shares some rows, and each of its threads takes a few columns at a time.
AX_CONST int kHalfGroup = kThreads / 2;

// How far a sum over rows prefetches.
AX_CONST int kRowsAhead = 6 * kHalfGroup;

AX_FN int first_in_group(Position at) { return at.member / kHalfGroup * kLowRankRows; }

AX_FN int first_row(Position at) { return int(at.group) * kLowRankGroupRows + first_in_group(at); }

AX_FN void prefetch_rows(Side side, int rows, Position at) {
  const int first = int(at.group) * kLowRankGroupRows;
  const int64_t row_bytes = int64_t(side.width) * size_of(side.type);
  const int64_t end =
      (first + kLowRankGroupRows < rows ? first + kLowRankGroupRows : rows) * row_bytes;
  for (int64_t byte = first * row_bytes + at.member * kSectorBytes; byte < end;
       byte += kThreads * kSectorBytes)
    prefetch(side.rows + byte);
}

// A thread's rows. The last one stands in for any beyond it.
AX_FN Run<Vector, kLowRankRows> load_rows(Side side, int rows, int column, Position at) {
  Run<Vector, kLowRankRows> values;
  AX_UNROLL
  for (int r = 0; r < kLowRankRows; ++r) {
    const int row = first_row(at) + r < rows ? first_row(at) + r : rows - 1;
    values.at[r] = load_columns(side, row, column);
  }
  return values;
}

// scratch.narrow = scale * the group's rows times their factor.
AX_FN void narrow_rows(Side side, AX_PARAM LowRankParams& params, AX_GROUP LowRankScratch& scratch,
                       Position at) {
  const int place = at.member % kHalfGroup;
  const int lane = at.member % kSimdWidth, simd_group = at.member / kSimdWidth;
  AX_NO_UNROLL
  for (int rank = 0; rank < params.rank; rank += kLowRankRun) {
    Run<float, kLowRankRows * kLowRankRun> sums = {};
    for (int column = first_column(side, place); column < side.width;
         column += kHalfGroup * kLowRankRun) {
      const Run<Vector, kLowRankRows> x = load_rows(side, params.rows, column, at);
      const FactorTile tile = load_factor(side, params.rank, column, rank);
      AX_UNROLL
      for (int i = 0; i < kLowRankRows * kLowRankRun; ++i) {
        AX_UNROLL
        for (int c = 0; c < kLowRankRun; ++c) {
          sums.at[i] =
              math::fmadd(x.at[i / kLowRankRun].at[c], tile.at[c].at[i % kLowRankRun], sums.at[i]);
        }
      }
    }
    scratch.sums[simd_group][lane] = trade_halves(spread_over_pairs(sums, lane), lane, 1).at[0];
    barrier();
    if (place < kSimdWidth) {
      float total = 0.0f;
      AX_UNROLL
      for (int g = 0; g < kSimdGroups / 2; ++g) total += scratch.sums[simd_group + g][lane];
      scratch.narrow[first_in_group(at) + lane / kLowRankRun][rank + lane % kLowRankRun] =
          params.scale * total;
    }
    barrier();
  }
}

// out = scratch.narrow times the side's factor, and with `adds` its rows, which may be `out`.
AX_FN void widen_rows(Side side, bool adds, Output out, AX_PARAM LowRankParams& params,
                      AX_GROUP LowRankScratch& scratch, Position at) {
  if (first_row(at) >= params.rows) return;
  for (int column = first_column(side, at.member % kHalfGroup); column < side.width;
       column += kHalfGroup * kLowRankRun) {
    Run<Vector, kLowRankRows> sums = {};
    if (adds) sums = load_rows(side, params.rows, column, at);
    AX_NO_UNROLL
    for (int rank = 0; rank < params.rank; rank += kLowRankRun) {
      const FactorTile tile = load_factor(side, params.rank, column, rank);
      AX_UNROLL
      for (int i = 0; i < kLowRankRows * kLowRankRun; ++i) {
        const int r = i / kLowRankRun, j = i % kLowRankRun;
        const float term = scratch.narrow[first_in_group(at) + r][rank + j];
        AX_UNROLL
        for (int c = 0; c < kLowRankRun; ++c)
          sums.at[r].at[c] = math::fmadd(term, tile.at[c].at[j], sums.at[r].at[c]);
      }
    }
    AX_UNROLL
    for (int r = 0; r < kLowRankRows; ++r) {
      const int row = first_row(at) + r;
      if (row < params.rows) store_columns(side, out, row, column, sums.at[r]);
    }
  }
}

// Copies scratch.narrow into one of the two matrices [rows, rank] of `out`.
AX_FN void store_narrow(Output out, int matrix, AX_PARAM LowRankParams& params,
                        AX_GROUP LowRankScratch& scratch, Position at) {
  const int r = at.member / kMostRank, rank = at.member % kMostRank;
  const int row = int(at.group) * kLowRankGroupRows + r;
  if (row >= params.rows || rank >= params.rank) return;
  store(out, Type::f32, (int64_t(matrix) * params.rows + row) * params.rank + rank,
        bits_of(scratch.narrow[r][rank]));
}

// A strip of the factor's gradient: some columns of the side's rows, times one matrix of `narrow`.
// A threadgroup has all the rows, so it needs no second pass. Two threads read one memory sector.
AX_FN void sum_over_rows(Side side, int strip, Input narrow, int matrix, Output out,
                         AX_PARAM LowRankParams& params, AX_GROUP LowRankScratch& scratch,
                         Position at) {
  const int rank = int(at.group) % (params.rank / kLowRankRun) * kLowRankRun;
  const int first = strip * kLowRankColumns, own = first + at.member % 2 * kLowRankRun;
  const int column = own < side.width ? own : 0;
  Run<float, kLowRankRun * kLowRankRun> sums = {};
  for (int64_t ahead = at.member / 2; ahead < params.rows + kRowsAhead; ahead += kHalfGroup) {
    if (ahead < params.rows)
      prefetch(side.rows + (ahead * side.width + column) * size_of(side.type));
    const int64_t row = ahead - kRowsAhead;
    if (row >= 0) {
      const Vector x = load_floats<kLowRankRun>(side.rows, side.type, row * side.width + column);
      const Vector y = load_floats<kLowRankRun>(narrow, Type::f32,
                                                (matrix * params.rows + row) * params.rank + rank);
      AX_UNROLL
      for (int i = 0; i < kLowRankRun * kLowRankRun; ++i)
        sums.at[i] = math::fmadd(x.at[i / kLowRankRun], y.at[i % kLowRankRun], sums.at[i]);
    }
  }
  const int lane = at.member % kSimdWidth;
  const Run<float, 4> kept = spread_over_pairs(sums, lane);
  AX_UNROLL
  for (int i = 0; i < 4; ++i) {
    scratch.sums[at.member / kSimdWidth][lane % 2 * kLowRankRun * kLowRankRun + lane / 2 * 4 + i] =
        kept.at[i];
  }
  barrier();
  const int c = first + at.member / kLowRankRun, j = rank + at.member % kLowRankRun;
  if (at.member >= kLowRankColumns * kLowRankRun || c >= side.width) return;
  float total = 0.0f;
  AX_UNROLL
  for (int g = 0; g < kSimdGroups; ++g) total += scratch.sums[g][at.member];
  store(out, type_at(kFactorBuffer), side.rank_last ? c * params.rank + j : j * side.width + c,
        bits_of(total));
}

AX_FN Side side_of_x(Input x, Input a, AX_PARAM LowRankParams& params) {
  return {x, a, type_at(kXBuffer), params.inputs, true};
}

AX_FN Side side_of_y(Input y, Input b, AX_PARAM LowRankParams& params) {
  return {y, b, type_at(kYBuffer), params.outputs, false};
}

}  // namespace gpu
}  // namespace ax
