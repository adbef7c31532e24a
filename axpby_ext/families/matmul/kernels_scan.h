// The two serial parts of the chunked delta rule, in float32. As matmuls they are hundreds of
// launches for each layer.
#pragma once

#include "families/matmul/params.h"
#include "runtime/gpu/kernels/memory.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

typedef Run<float, kScanRun> Quad;

template <int N>
AX_FN Run<float, N> load_numbers(Input from, int64_t index) {
  const Run<Bits, N> bits = load_vector<N>(from, Type::f32, index);
  Run<float, N> values;
  AX_UNROLL
  for (int i = 0; i < N; ++i) values.at[i] = math::from_bits(bits.at[i].low);
  return values;
}

AX_FN void store_quad(Output to, int64_t index, Quad values) {
  Run<Bits, kScanRun> bits;
  AX_UNROLL
  for (int i = 0; i < kScanRun; ++i) bits.at[i] = bits_of(values.at[i]);
  store_vector<kScanRun>(to, Type::f32, index, bits);
}

AX_FN Quad add_multiple(Quad sum, float factor, Quad term) {
  AX_UNROLL
  for (int i = 0; i < kScanRun; ++i) sum.at[i] = math::fmadd(factor, term.at[i], sum.at[i]);
  return sum;
}

struct ScanInputs {
  Input values;
  Input readers;
  Input writers;
  Input decays;
  Input added;
};

AX_CONST int kScanQuads = kScanColumns / kScanRun;

// The columns of a state do not mix, so a threadgroup takes a few of them through all chunks.
struct alignas(kVectorBytes) ScanScratch {
  Quad state[kMostStateRows][kScanQuads];
  Quad written[kMostChunk][kScanQuads];
};

// For a token, `matrix` being its chunk's place among all.
AX_FN Quad written_by(int token, int64_t matrix, int column, ScanInputs in,
                      AX_PARAM ScanParams& params, AX_GROUP ScanScratch& scratch) {
  const int64_t row = matrix * params.chunk + token;
  const Quad value = load_numbers<kScanRun>(in.values, row * params.columns + column);
  Quad read = {};
  for (int first = 0; first < params.rows; first += kScanDepth) {
    const Run<float, kScanDepth> key =
        load_numbers<kScanDepth>(in.readers, row * params.rows + first);
    AX_UNROLL
    for (int i = 0; i < kScanDepth; ++i)
      read =
          add_multiple(read, key.at[i], scratch.state[first + i][column % kScanColumns / kScanRun]);
  }
  return add_multiple(value, spec::backward() ? 1.0f : -1.0f, read);
}

// Takes two rows of the state from the start of a chunk to its end.
AX_FN void advance_rows(int row, int64_t matrix, int column, ScanInputs in, Output starts,
                        AX_PARAM ScanParams& params, AX_GROUP ScanScratch& scratch) {
  const int quad = column % kScanColumns / kScanRun;
  Run<Quad, 2> sums = {};
  for (int first = 0; first < params.chunk; first += kScanDepth) {
    AX_UNROLL
    for (int i = 0; i < kScanDepth; ++i) {
      const Run<float, 2> key =
          load_numbers<2>(in.writers, (matrix * params.chunk + first + i) * params.rows + row);
      const Quad written = scratch.written[first + i][quad];
      sums.at[0] = add_multiple(sums.at[0], key.at[0], written);
      sums.at[1] = add_multiple(sums.at[1], key.at[1], written);
    }
  }
  AX_UNROLL
  for (int r = 0; r < 2; ++r) {
    const int64_t line = matrix * params.rows + row + r, index = line * params.columns + column;
    const float decay = load_numbers<1>(in.decays, params.decays_rows != 0 ? line : matrix).at[0];
    const Quad start = scratch.state[row + r][quad];
    store_quad(starts, index, start);
    if (spec::backward())
      sums.at[r] = add_multiple(load_numbers<kScanRun>(in.added, index), -1.0f, sums.at[r]);
    scratch.state[row + r][quad] = add_multiple(sums.at[r], decay, start);
  }
}

AX_FN void scan_chunks(ScanInputs in, Input first, Output starts, Output written, Output last,
                       AX_PARAM ScanParams& params, AX_GROUP ScanScratch& scratch, Position at) {
  const int tiles = (params.columns + kScanColumns - 1) / kScanColumns;
  const int64_t head = int(at.group) / tiles;
  if (head >= params.heads) return;
  const int quad = at.member % kScanQuads, place = at.member / kScanQuads;
  const int column = int(at.group) % tiles * kScanColumns + quad * kScanRun;
  // A thread beyond the last column only takes part in the barriers.
  const int rows = column < params.columns ? params.rows : 0;
  const int64_t of_state = head * params.rows * params.columns + column;
  for (int row = place; row < rows; row += kMostChunk)
    scratch.state[row][quad] = load_numbers<kScanRun>(first, of_state + row * params.columns);
  barrier();
  for (int step = 0; step < params.chunks; ++step) {
    const int64_t matrix =
        (spec::backward() ? params.chunks - 1 - step : step) * params.heads + head;
    if (rows > 0 && place < params.chunk) {
      const Quad value = written_by(place, matrix, column, in, params, scratch);
      scratch.written[place][quad] = value;
      store_quad(written, (matrix * params.chunk + place) * params.columns + column, value);
    }
    barrier();
    for (int row = 2 * place; row < rows; row += 2 * kMostChunk)
      advance_rows(row, matrix, column, in, starts, params, scratch);
    barrier();
  }
  for (int row = place; row < rows; row += kMostChunk)
    store_quad(last, of_state + row * params.columns, scratch.state[row][quad]);
}

struct alignas(kVectorBytes) InverseScratch {
  float lower[kMostChunk][kMostChunk];
};

// By forward substitution. A thread has a column of the inverse, in its registers.
AX_FN void invert_lower(Input lower, Output out, AX_PARAM InverseParams& params,
                        AX_GROUP InverseScratch& scratch, Position at) {
  if (int64_t(at.group) >= params.matrices) return;
  const int size = params.size;
  const int64_t first = int64_t(at.group) * size * size;
  AX_UNROLL
  for (int i = 0; i < kMostChunk * kMostChunk / kThreads; ++i) {
    const int row = (i * kThreads + at.member) / kMostChunk, column = at.member % kMostChunk;
    scratch.lower[row][column] = column < row && row < size
                                     ? load_numbers<1>(lower, first + row * size + column).at[0]
                                     : 0.0f;
  }
  barrier();
  if (at.member >= size) return;
  Run<float, kMostChunk> found = {};
  AX_UNROLL
  for (int row = 0; row < kMostChunk; ++row) {
    float sum = row == at.member ? 1.0f : 0.0f;
    AX_UNROLL
    for (int i = 0; i < row; ++i) sum = math::fmadd(-scratch.lower[row][i], found.at[i], sum);
    found.at[row] = sum;
    if (row < size) store(out, Type::f32, first + row * size + at.member, bits_of(sum));
  }
}

}  // namespace gpu
}  // namespace ax
