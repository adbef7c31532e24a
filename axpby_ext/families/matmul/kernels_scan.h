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
AX_CONST int kScanTokens = kMostChunk * kScanQuads / kThreads;  // of a thread

// The columns of a state do not mix, so a threadgroup takes a few of them through all chunks.
struct alignas(kVectorBytes) ScanScratch {
  Quad state[kMostStateRows][kScanQuads];
  Quad written[kMostChunk][kScanQuads];
};

// A thread's part of a chunk.
struct ScanPart {
  int64_t matrix;  // the chunk's place among those of all heads
  int column;
  int quad;  // of the column, in the threadgroup
  int token;
  int row;
};

AX_FN void write_tokens(ScanPart part, ScanInputs in, Output written, AX_PARAM ScanParams& params,
                        AX_GROUP ScanScratch& scratch) {
  const int64_t token = part.matrix * params.chunk + part.token;
  Run<Quad, kScanTokens> read = {};
  for (int first = 0; first < params.rows; first += kScanDepth) {
    Run<Run<float, kScanDepth>, kScanTokens> keys;
    AX_UNROLL
    for (int t = 0; t < kScanTokens; ++t)
      keys.at[t] = load_numbers<kScanDepth>(in.readers, (token + t) * params.rows + first);
    AX_UNROLL
    for (int i = 0; i < kScanDepth; ++i) {
      const Quad state = scratch.state[first + i][part.quad];
      AX_UNROLL
      for (int t = 0; t < kScanTokens; ++t)
        read.at[t] = add_multiple(read.at[t], keys.at[t].at[i], state);
    }
  }
  AX_UNROLL
  for (int t = 0; t < kScanTokens; ++t) {
    const int64_t index = (token + t) * params.columns + part.column;
    const Quad value = add_multiple(load_numbers<kScanRun>(in.values, index),
                                    spec::backward() ? 1.0f : -1.0f, read.at[t]);
    scratch.written[part.token + t][part.quad] = value;
    store_quad(written, index, value);
  }
}

// Takes some rows of the state from the start of a chunk to its end.
AX_FN void advance_rows(ScanPart part, ScanInputs in, Output starts, AX_PARAM ScanParams& params,
                        AX_GROUP ScanScratch& scratch) {
  const int64_t keys = part.matrix * params.chunk * params.rows + part.row;
  Run<Quad, kScanRun> sums = {};
  for (int first = 0; first < params.chunk; first += kScanDepth) {
    AX_UNROLL
    for (int i = 0; i < kScanDepth; ++i) {
      const Quad key = load_numbers<kScanRun>(in.writers, keys + (first + i) * params.rows);
      const Quad written = scratch.written[first + i][part.quad];
      AX_UNROLL
      for (int r = 0; r < kScanRun; ++r) sums.at[r] = add_multiple(sums.at[r], key.at[r], written);
    }
  }
  AX_UNROLL
  for (int r = 0; r < kScanRun; ++r) {
    const int64_t line = part.matrix * params.rows + part.row + r;
    const int64_t index = line * params.columns + part.column;
    const float decay =
        load_numbers<1>(in.decays, params.decays_rows != 0 ? line : part.matrix).at[0];
    const Quad start = scratch.state[part.row + r][part.quad];
    store_quad(starts, index, start);
    if (spec::backward())
      sums.at[r] = add_multiple(load_numbers<kScanRun>(in.added, index), -1.0f, sums.at[r]);
    scratch.state[part.row + r][part.quad] = add_multiple(sums.at[r], decay, start);
  }
}

AX_FN void scan_chunks(ScanInputs in, Input first, Output starts, Output written, Output last,
                       AX_PARAM ScanParams& params, AX_GROUP ScanScratch& scratch, Position at) {
  const int tiles = (params.columns + kScanColumns - 1) / kScanColumns;
  const int64_t head = int(at.group) / tiles;
  if (head >= params.heads) return;
  const int quad = at.member % kScanQuads, place = at.member / kScanQuads;
  ScanPart part = {0, int(at.group) % tiles * kScanColumns + quad * kScanRun, quad,
                   place * kScanTokens, place * kScanRun};
  const bool has_tokens = part.column < params.columns && part.token < params.chunk;
  const int rows = part.column < params.columns && part.row < params.rows ? kScanRun : 0;
  const int64_t own = (head * params.rows + part.row) * params.columns + part.column;
  for (int r = 0; r < rows; ++r)
    scratch.state[part.row + r][quad] = load_numbers<kScanRun>(first, own + r * params.columns);
  barrier();
  for (int step = 0; step < params.chunks; ++step) {
    part.matrix = (spec::backward() ? params.chunks - 1 - step : step) * params.heads + head;
    if (has_tokens) write_tokens(part, in, written, params, scratch);
    barrier();
    if (rows > 0) advance_rows(part, in, starts, params, scratch);
    barrier();
  }
  for (int r = 0; r < rows; ++r)
    store_quad(last, own + r * params.columns, scratch.state[part.row + r][quad]);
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
