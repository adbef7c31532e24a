// The entry points, and the kernel that dequantizes a weight into a row-major array. A dialect
// header must come first.
#pragma once

#include "families/matmul/kernels_low_rank.h"
#include "families/matmul/kernels_row_sums.h"
#include "families/matmul/kernels_scan.h"
#include "families/matmul/params.h"
#include "runtime/gpu/kernels/memory.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

struct QuantizedBuffers {
  Input words;
  Input scales;
  Input biases;
};

struct CodeRun {
  uint64_t codes;  // the first in the lowest bits
  Bits scale;
  Bits bias;
};

template <class Index>
AX_FN CodeRun load_codes(QuantizedBuffers from, AX_PARAM DequantizeParams& params, Index run) {
  const Index row = divide(run, params.columns.size);
  const Index place = run - row * Index(params.columns.size.value);
  const Offsets<Index> first = offsets_at(params.rows, spec::rank(), row);

  // A run has as many bytes as a code has bits, so it lies in one word or in two.
  const Index byte = place * spec::bits();
  const uint32_t shift = uint32_t(byte & 3) * 8u;
  const Index word_stride = Index(params.columns.stride[kWordsBuffer]);
  const Index word = first.of[kWordsBuffer] + (byte >> 2) * word_stride;
  const bool straddles = 4 % spec::bits() != 0 && shift + uint32_t(kCodeRun * spec::bits()) > 32u;
  const uint32_t low = load(from.words, Type::u32, word).low;
  const uint32_t high = straddles ? load(from.words, Type::u32, word + word_stride).low : 0u;

  const Index group = place >> params.group_shift;
  const Index scale = first.of[kScalesBuffer] + group * Index(params.columns.stride[kScalesBuffer]);
  const Index bias = first.of[kBiasesBuffer] + group * Index(params.columns.stride[kBiasesBuffer]);
  CodeRun loaded = {(uint64_t(high) << 32 | low) >> shift,
                    load(from.scales, type_at(kScalesBuffer), scale), Bits{0u, 0u}};
  if (spec::mode() == QuantizationMode::affine)
    loaded.bias = load(from.biases, type_at(kBiasesBuffer), bias);
  return loaded;
}

AX_FN Run<Bits, kCodeRun> dequantize_run(CodeRun run) {
  const bool affine = spec::mode() == QuantizationMode::affine;
  const float scale = affine ? to_float(run.scale, type_at(kScalesBuffer))
                             : math::decode_scale(spec::mode(), run.scale.low);
  const float bias = affine ? to_float(run.bias, type_at(kBiasesBuffer)) : 0.0f;
  Run<Bits, kCodeRun> values;
  AX_UNROLL
  for (int i = 0; i < kCodeRun; ++i) {
    const uint32_t code = uint32_t(run.codes >> (i * spec::bits())) & ((1u << spec::bits()) - 1u);
    values.at[i] = bits_of(math::dequantize(spec::mode(), code, scale, bias));
  }
  return values;
}

// Neighbouring threads take neighbouring runs, so that their stores join.
template <class Index>
AX_FN void dequantize_runs(QuantizedBuffers from, Output weight, AX_PARAM DequantizeParams& params,
                           Position at) {
  const int64_t start = int64_t(at.group) * (kThreads * kCodeRuns);
  if (start >= params.runs) return;
  const Index first = Index(start) + at.member;
  const Index last = Index(params.runs - 1);
  CodeRun runs[kCodeRuns];
  AX_UNROLL
  for (int r = 0; r < kCodeRuns; ++r) {
    const Index run = first + r * kThreads;
    runs[r] = load_codes(from, params, run < last ? run : last);
  }
  AX_UNROLL
  for (int r = 0; r < kCodeRuns; ++r) {
    const Index run = first + r * kThreads;
    if (run > last) break;
    store_vector<kCodeRun>(weight, type_at(kWeightBuffer), int64_t(run) * kCodeRun,
                           dequantize_run(runs[r]));
  }
}

}  // namespace gpu
}  // namespace ax

using namespace ax::gpu;

// `earlier` is not read. It is bound so that the kernel starts only once that array is written.
AX_KERNEL matmul_dequantize(AX_INPUT(words, 0), AX_INPUT(scales, 1), AX_INPUT(biases, 2),
                            AX_INPUT(earlier, 3), AX_OUTPUT(weight, 4),
                            AX_PARAMS(DequantizeParams, 5)) {
  (void)earlier;
  const QuantizedBuffers from = {words, scales, biases};
  if (spec::wide()) {
    AX_ONLY_IF(spec::wide()) dequantize_runs<int64_t>(from, weight, params, AX_POSITION);
  } else {
    AX_ONLY_IF(!spec::wide()) dequantize_runs<int32_t>(from, weight, params, AX_POSITION);
  }
}

AX_KERNEL matmul_low_rank(AX_INPUT(x, 0), AX_INPUT(y, 1), AX_INPUT(a, 2), AX_INPUT(b, 3),
                          AX_OUTPUT(out, 4), AX_PARAMS(LowRankParams, 5)) {
  AX_SHARED LowRankScratch scratch;
  prefetch_rows(side_of_x(x, a, params), params.rows, AX_POSITION);
  prefetch_rows(side_of_y(y, b, params), params.rows, AX_POSITION);
  narrow_rows(side_of_x(x, a, params), params, scratch, AX_POSITION);
  widen_rows(side_of_y(y, b, params), true, out, params, scratch, AX_POSITION);
}

// `narrow` gets scale * x @ a, and then scale * g @ b.T.
AX_KERNEL matmul_low_rank_of_rows(AX_INPUT(x, 0), AX_INPUT(g, 1), AX_INPUT(a, 2), AX_INPUT(b, 3),
                                  AX_OUTPUT(narrow, 4), AX_OUTPUT(of_x, 5),
                                  AX_PARAMS(LowRankParams, 6)) {
  AX_SHARED LowRankScratch scratch;
  prefetch_rows(side_of_x(x, a, params), params.rows, AX_POSITION);
  prefetch_rows(side_of_y(g, b, params), params.rows, AX_POSITION);
  narrow_rows(side_of_x(x, a, params), params, scratch, AX_POSITION);
  store_narrow(narrow, 0, params, scratch, AX_POSITION);
  narrow_rows(side_of_y(g, b, params), params, scratch, AX_POSITION);
  store_narrow(narrow, 1, params, scratch, AX_POSITION);
  if (spec::of_x()) widen_rows(side_of_x(x, a, params), false, of_x, params, scratch, AX_POSITION);
}

// The strips of a's gradient come first, and then those of b's.
AX_KERNEL matmul_low_rank_of_factors(AX_INPUT(x, 0), AX_INPUT(g, 1), AX_INPUT(narrow, 2),
                                     AX_OUTPUT(of_a, 3), AX_OUTPUT(of_b, 4),
                                     AX_PARAMS(LowRankParams, 5)) {
  AX_SHARED LowRankScratch scratch;
  const Position at = AX_POSITION;
  const int strip = int(at.group) / (params.rank / kLowRankRun);
  const int strips_of_a = (params.inputs + kLowRankColumns - 1) / kLowRankColumns;
  if (strip < strips_of_a) {
    sum_over_rows(side_of_x(x, x, params), strip, narrow, 1, of_a, params, scratch, at);
  } else {
    sum_over_rows(side_of_y(g, g, params), strip - strips_of_a, narrow, 0, of_b, params, scratch,
                  at);
  }
}

AX_KERNEL matmul_sum_rows(AX_INPUT(table, 0), AX_INPUT(places, 1), AX_OUTPUT(out, 2),
                          AX_PARAMS(RowSumParams, 3)) {
  sum_rows(table, places, out, params, AX_POSITION);
}

AX_KERNEL matmul_scan(AX_INPUT(values, 0), AX_INPUT(readers, 1), AX_INPUT(writers, 2),
                      AX_INPUT(decays, 3), AX_INPUT(first, 4), AX_INPUT(added, 5),
                      AX_OUTPUT(starts, 6), AX_OUTPUT(written, 7), AX_OUTPUT(last, 8),
                      AX_PARAMS(ScanParams, 9)) {
  AX_SHARED ScanScratch scratch;
  const ScanInputs in = {values, readers, writers, decays, added};
  scan_chunks(in, first, starts, written, last, params, scratch, AX_POSITION);
}

AX_KERNEL matmul_invert_lower(AX_INPUT(lower, 0), AX_OUTPUT(out, 1), AX_PARAMS(InverseParams, 2)) {
  AX_SHARED InverseScratch scratch;
  invert_lower(lower, out, params, scratch, AX_POSITION);
}
