// Matmuls in which one size is a small multiple of 8, as a LoRA adapter's rank is. Each passes once
// over its large array, [rows, width], so it needs no tensor core. Sums are float32, in one order.
#pragma once

#include "families/matmul/params.h"
#include "runtime/gpu/kernels/fold.h"
#include "runtime/gpu/kernels/memory.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

typedef Run<float, kThinRun> Vector;

// A vector of the rank for each of as many columns.
typedef Run<Vector, kThinRun> FactorTile;

AX_FN Vector load_floats(Input from, int index) {
  const Run<Bits, kThinRun> bits = load_vector<kThinRun>(from, type_at(0), index);
  Vector values;
  AX_UNROLL
  for (int i = 0; i < kThinRun; ++i) values.at[i] = to_float(bits.at[i], type_at(0));
  return values;
}

AX_FN FactorTile load_factor(Input from, int stride, int column, int rank) {
  FactorTile tile;
  AX_UNROLL
  for (int i = 0; i < kThinRun; ++i) {
    const Vector line = load_floats(
        from, spec::rank_last() ? (column + i) * stride + rank : (rank + i) * stride + column);
    AX_UNROLL
    for (int j = 0; j < kThinRun; ++j) {
      if (spec::rank_last()) {
        tile.at[i].at[j] = line.at[j];
      } else {
        tile.at[j].at[i] = line.at[j];
      }
    }
  }
  return tile;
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

struct ThinScratch {
  float sums[kSimdGroups][kThinColumns * kThinRun];
};

// out[rows, rank] = large[rows, width] @ factor[width, rank]. Half a threadgroup shares some rows.
AX_FN void multiply_down(Input large, Input factor, Output out, AX_PARAM ThinParams& params,
                         AX_GROUP ThinScratch& scratch, Position at) {
  const int tiles = params.rank / kThinRun;
  const int rank = int(at.group) % tiles * kThinRun;
  const int first = (int(at.group) / tiles * 2 + at.member / (kThreads / 2)) * kThinRows;
  const int place = at.member % (kThreads / 2);
  Run<float, kThinRows * kThinRun> sums = {};
  for (int column = place * kThinRun; column < params.width; column += kThreads / 2 * kThinRun) {
    const FactorTile tile = load_factor(factor, params.thin_stride, column, rank);
    AX_UNROLL
    for (int r = 0; r < kThinRows; ++r) {
      const int row = first + r < params.rows ? first + r : params.rows - 1;
      const Vector x = load_floats(large, row * params.large_stride + column);
      AX_UNROLL
      for (int i = 0; i < kThinRun * kThinRun; ++i) {
        const int c = i / kThinRun, j = i % kThinRun;
        sums.at[r * kThinRun + j] =
            math::fmadd(x.at[c], tile.at[c].at[j], sums.at[r * kThinRun + j]);
      }
    }
  }
  const int lane = at.member % kSimdWidth, simd_group = at.member / kSimdWidth;
  scratch.sums[simd_group][lane] = trade_halves(spread_over_pairs(sums, lane), lane, 1).at[0];
  barrier();
  const int row = first + lane / kThinRun;
  if (place >= kSimdWidth || row >= params.rows) return;
  float total = 0.0f;
  AX_UNROLL
  for (int g = 0; g < kSimdGroups / 2; ++g) total += scratch.sums[simd_group + g][lane];
  store(out, type_at(0), row * params.rank + rank + lane % kThinRun, bits_of(params.alpha * total));
}

// out[rows, width] = thin[rows, rank] @ factor[rank, width], and any addend.
AX_FN void multiply_up(Input thin, Input factor, Input addend, Output out,
                       AX_PARAM ThinParams& params, Position at) {
  const int vectors = params.width / kThinRun;
  const int thread_number = int(at.group) * kThreads + at.member;
  const int first = thread_number / vectors * kThinRows,
            column = thread_number % vectors * kThinRun;
  if (first >= params.rows) return;
  Run<Vector, kThinRows> added = {}, sums = {};
  AX_UNROLL
  for (int r = 0; r < kThinRows; ++r) {
    const int row = first + r < params.rows ? first + r : params.rows - 1;
    if (spec::adds()) added.at[r] = load_floats(addend, row * params.width + column);
  }
  AX_NO_UNROLL
  for (int rank = 0; rank < params.rank; rank += kThinRun) {
    const FactorTile tile = load_factor(factor, params.thin_stride, column, rank);
    AX_UNROLL
    for (int r = 0; r < kThinRows; ++r) {
      const int row = first + r < params.rows ? first + r : params.rows - 1;
      const Vector x = load_floats(thin, row * params.large_stride + rank);
      AX_UNROLL
      for (int i = 0; i < kThinRun * kThinRun; ++i) {
        const int c = i / kThinRun, j = i % kThinRun;
        sums.at[r].at[c] = math::fmadd(x.at[j], tile.at[c].at[j], sums.at[r].at[c]);
      }
    }
  }
  AX_UNROLL
  for (int r = 0; r < kThinRows; ++r) {
    Run<Bits, kThinRun> result;
    AX_UNROLL
    for (int c = 0; c < kThinRun; ++c)
      result.at[c] = bits_of(params.alpha * sums.at[r].at[c] + params.beta * added.at[r].at[c]);
    if (first + r < params.rows)
      store_vector<kThinRun>(out, type_at(0), (first + r) * params.width + column, result);
  }
}

// out[width, rank] = large[rows, width].T @ thin[rows, rank], or its transpose. A threadgroup has
// all the rows of a few columns, so it needs no second pass. Two threads read one memory sector.
AX_FN void sum_over_rows(Input large, Input thin, Output out, AX_PARAM ThinParams& params,
                         AX_GROUP ThinScratch& scratch, Position at) {
  const int tiles = params.rank / kThinRun;
  const int rank = int(at.group) % tiles * kThinRun, first = int(at.group) / tiles * kThinColumns;
  const int own = first + at.member % 2 * kThinRun;
  const int column = own < params.width ? own : 0;
  Run<float, kThinRun * kThinRun> sums = {};
  for (int start = at.member / 2; start < params.rows; start += kThreads / 2 * kThinRows) {
    Run<Vector, kThinRows> x = {}, y = {};
    AX_UNROLL
    for (int r = 0; r < kThinRows; ++r) {
      const int row = start + r * (kThreads / 2);
      const int safe = row < params.rows ? row : start;
      x.at[r] = load_floats(large, safe * params.large_stride + column);
      y.at[r] = load_floats(thin, safe * params.thin_stride + rank);
    }
    AX_UNROLL
    for (int r = 0; r < kThinRows; ++r) {
      if (start + r * (kThreads / 2) >= params.rows) break;
      AX_UNROLL
      for (int i = 0; i < kThinRun * kThinRun; ++i)
        sums.at[i] = math::fmadd(x.at[r].at[i / kThinRun], y.at[r].at[i % kThinRun], sums.at[i]);
    }
  }
  const int lane = at.member % kSimdWidth;
  const Run<float, 4> kept = spread_over_pairs(sums, lane);
  AX_UNROLL
  for (int i = 0; i < 4; ++i)
    scratch.sums[at.member / kSimdWidth][lane % 2 * kThinRun * kThinRun + lane / 2 * 4 + i] =
        kept.at[i];
  barrier();
  const int c = first + at.member / kThinRun, j = rank + at.member % kThinRun;
  if (at.member >= kThinColumns * kThinRun || c >= params.width) return;
  float total = 0.0f;
  AX_UNROLL
  for (int g = 0; g < kSimdGroups; ++g) total += scratch.sums[g][at.member];
  store(out, type_at(0), spec::rank_last() ? c * params.rank + j : j * params.width + c,
        bits_of(params.alpha * total));
}

}  // namespace gpu
}  // namespace ax
