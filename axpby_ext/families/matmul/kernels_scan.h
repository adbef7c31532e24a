// The two serial parts of the chunked delta rule, in float32. As matmuls they are hundreds of
// launches for each layer.
#pragma once

#include "families/matmul/params.h"
#include "runtime/gpu/kernels/memory.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

typedef Run<float, kScanRun> Quad;

AX_FN float load_number(Input from, int64_t index) {
  return load_floats<1>(from, Type::f32, index).at[0];
}

AX_FN Quad load_quad(Input from, int64_t index) {
  return load_floats<kScanRun>(from, Type::f32, index);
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

// Keys pass through the threadgroup's memory a slice at a time, and the next slice is loaded while
// one is used. A slice has some features of all the readers, or all features of some writers.
AX_CONST int kReaderQuads = kScanDepth / kScanRun;
AX_CONST int kWriterQuads = kMostStateRows / kScanRun;
AX_CONST int kSliceQuads = kMostChunk * kReaderQuads;
AX_CONST int kSliceWriters = kSliceQuads / kWriterQuads;
AX_CONST int kShareQuads = kSliceQuads / kThreads;

// What a thread loads of a slice.
typedef Run<Quad, kShareQuads> Share;

// The columns of a state do not mix, so a threadgroup takes a few of them through all chunks.
struct alignas(kVectorBytes) ScanScratch {
  Quad state[kMostStateRows][kScanQuads];
  Quad written[kMostChunk][kScanQuads];
  Quad slice[kSliceQuads];
};

// A thread's part of a chunk.
struct ScanPart {
  int64_t matrix;  // the chunk's place among those of all heads
  int member;
  int column;
  int quad;  // of the column, in the threadgroup
  int token;
  int row;
  bool has_tokens;
  bool has_rows;
};

// Of a chunk's keys, from a token and a feature on, with `quads` of each token.
AX_FN Share load_share(Input keys, ScanPart part, int first_token, int first_feature, int quads,
                       AX_PARAM ScanParams& params) {
  Share share = {};
  AX_UNROLL
  for (int i = 0; i < kShareQuads; ++i) {
    const int token = first_token + (i * kThreads + part.member) / quads;
    const int feature = first_feature + part.member % quads * kScanRun;
    if (token < params.chunk && feature < params.rows)
      share.at[i] = load_quad(keys, (part.matrix * params.chunk + token) * params.rows + feature);
  }
  return share;
}

// Or the readers of neighbouring threads would be in the same bank.
AX_FN int place_in_slice(int quad) { return quad ^ ((quad / (kScanTokens * kReaderQuads)) & 1); }

// Its barriers also order the writes to the rest of `scratch`.
AX_FN void make_slice(Share share, ScanPart part, AX_GROUP ScanScratch& scratch) {
  barrier();
  AX_UNROLL
  for (int i = 0; i < kShareQuads; ++i)
    scratch.slice[place_in_slice(i * kThreads + part.member)] = share.at[i];
  barrier();
}

// From a share of the first readers to one of the first writers.
AX_FN Share write_tokens(Share share, ScanPart part, ScanInputs in, Output written,
                         AX_PARAM ScanParams& params, AX_GROUP ScanScratch& scratch) {
  const int64_t index = (part.matrix * params.chunk + part.token) * params.columns + part.column;
  Run<Quad, kScanTokens> values = {}, read = {};
  AX_UNROLL
  for (int t = 0; t < kScanTokens; ++t) {
    if (part.has_tokens) values.at[t] = load_quad(in.values, index + t * params.columns);
  }
  for (int first = 0; first < params.rows; first += kScanDepth) {
    make_slice(share, part, scratch);
    share = first + kScanDepth < params.rows
                ? load_share(in.readers, part, 0, first + kScanDepth, kReaderQuads, params)
                : load_share(in.writers, part, 0, 0, kWriterQuads, params);
    if (!part.has_tokens) continue;
    AX_UNROLL
    for (int q = 0; q < kReaderQuads; ++q) {
      Run<Quad, kScanTokens> keys;
      AX_UNROLL
      for (int t = 0; t < kScanTokens; ++t)
        keys.at[t] = scratch.slice[place_in_slice((part.token + t) * kReaderQuads + q)];
      AX_UNROLL
      for (int i = 0; i < kScanRun; ++i) {
        const Quad state = scratch.state[first + q * kScanRun + i][part.quad];
        AX_UNROLL
        for (int t = 0; t < kScanTokens; ++t)
          read.at[t] = add_multiple(read.at[t], keys.at[t].at[i], state);
      }
    }
  }
  if (!part.has_tokens) return share;
  AX_UNROLL
  for (int t = 0; t < kScanTokens; ++t) {
    const Quad value = add_multiple(values.at[t], spec::backward() ? 1.0f : -1.0f, read.at[t]);
    scratch.written[part.token + t][part.quad] = value;
    store_quad(written, index + t * params.columns, value);
  }
  return share;
}

// Takes some rows of the state from the start of a chunk to its end, and a share of its first
// writers to one of the next chunk's first readers.
AX_FN Share advance_rows(Share share, ScanPart part, ScanPart next, ScanInputs in, Output starts,
                         AX_PARAM ScanParams& params, AX_GROUP ScanScratch& scratch) {
  const int64_t line = part.matrix * params.rows + part.row;
  const int64_t index = line * params.columns + part.column;
  Run<Quad, kScanRun> added = {}, sums = {};
  Quad decays = {};
  AX_UNROLL
  for (int r = 0; r < kScanRun; ++r) {
    if (!part.has_rows) continue;
    decays.at[r] = load_number(in.decays, params.decays_rows != 0 ? line + r : part.matrix);
    if (spec::backward()) added.at[r] = load_quad(in.added, index + r * params.columns);
  }
  for (int first = 0; first < params.chunk; first += kSliceWriters) {
    make_slice(share, part, scratch);
    share = first + kSliceWriters < params.chunk
                ? load_share(in.writers, part, first + kSliceWriters, 0, kWriterQuads, params)
                : load_share(in.readers, next, 0, 0, kReaderQuads, params);
    if (!part.has_rows) continue;
    AX_UNROLL
    for (int t = 0; t < kSliceWriters; ++t) {
      const Quad key = scratch.slice[t * kWriterQuads + place_in_slice(part.row / kScanRun)];
      const Quad written = scratch.written[first + t][part.quad];
      AX_UNROLL
      for (int r = 0; r < kScanRun; ++r) sums.at[r] = add_multiple(sums.at[r], key.at[r], written);
    }
  }
  if (!part.has_rows) return share;
  AX_UNROLL
  for (int r = 0; r < kScanRun; ++r) {
    const Quad start = scratch.state[part.row + r][part.quad];
    store_quad(starts, index + r * params.columns, start);
    if (spec::backward()) sums.at[r] = add_multiple(added.at[r], -1.0f, sums.at[r]);
    scratch.state[part.row + r][part.quad] = add_multiple(sums.at[r], decays.at[r], start);
  }
  return share;
}

// Four neighbours have two columns of two rows, so that they read each operand in half the time.
AX_FN ScanPart part_of(int member, int64_t matrix, int tile, AX_PARAM ScanParams& params) {
  const int quad = member % (2 * kScanQuads) / 4 * 2 + member % 2;
  const int place = member / (2 * kScanQuads) * 2 + member / 2 % 2;
  const int column = tile * kScanColumns + quad * kScanRun;
  const int token = place * kScanTokens, row = place * kScanRun;
  return {matrix,
          member,
          column,
          quad,
          token,
          row,
          column < params.columns && token < params.chunk,
          column < params.columns && row < params.rows};
}

AX_FN void scan_chunks(ScanInputs in, Input first, Output starts, Output written, Output last,
                       AX_PARAM ScanParams& params, AX_GROUP ScanScratch& scratch, Position at) {
  const int tiles = (params.columns + kScanColumns - 1) / kScanColumns;
  const int64_t head = int(at.group) / tiles;
  if (head >= params.heads) return;
  const int64_t matrix = (spec::backward() ? params.chunks - 1 : 0) * params.heads + head;
  ScanPart part = part_of(at.member, matrix, int(at.group) % tiles, params);
  const int rows = part.has_rows ? kScanRun : 0;
  const int64_t own = (head * params.rows + part.row) * params.columns + part.column;
  for (int r = 0; r < rows; ++r)
    scratch.state[part.row + r][part.quad] = load_quad(first, own + r * params.columns);
  Share share = load_share(in.readers, part, 0, 0, kReaderQuads, params);
  for (int left = params.chunks - 1; left >= 0; --left) {
    ScanPart next = part;
    if (left > 0) next.matrix += spec::backward() ? -params.heads : params.heads;
    share = write_tokens(share, part, in, written, params, scratch);
    share = advance_rows(share, part, next, in, starts, params, scratch);
    part = next;
  }
  for (int r = 0; r < rows; ++r)
    store_quad(last, own + r * params.columns, scratch.state[part.row + r][part.quad]);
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
    scratch.lower[row][column] =
        column < row && row < size ? load_number(lower, first + row * size + column) : 0.0f;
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
