// Gathers a few rows of a table for each row of the result, and adds them in float32, in order.
#pragma once

#include "families/matmul/params.h"
#include "runtime/gpu/kernels/memory.h"
#include "runtime/gpu/kernels/walk.h"

namespace ax {
namespace gpu {

AX_FN void sum_rows(Input table, Input places, Output out, AX_PARAM RowSumParams& params,
                    Position at) {
  const int64_t run = int64_t(at.group) * kThreads + at.member;
  if (run >= params.runs) return;
  const int64_t row = spec::wide() ? divide(run, params.runs_in_row)
                                   : int64_t(divide(int32_t(run), params.runs_in_row));
  const int column = int(run - row * int64_t(params.runs_in_row.value)) * kSumRun;
  const int count = params.width - column;
  const bool aligned = access_at(0) == Access::dense;
  Run<float, kSumRun> sums = {};
  for (int j = 0; j < params.terms; ++j) {
    const int64_t index = row * params.place_strides[0] + j * params.place_strides[1];
    const uint32_t place = load(places, Type::u32, index).low;
    const bool inside = place < params.table_rows;
    const int64_t first =
        (inside ? place : 0u) * params.table_strides[0] + column * params.table_strides[1];
    const Run<Bits, kSumRun> term =
        load_run<kSumRun>(table, type_at(0), aligned, first, params.table_strides[1], count);
    AX_UNROLL
    for (int i = 0; i < kSumRun; ++i) {
      const float value = inside ? to_float(term.at[i], type_at(0)) : math::from_bits(0x7fc00000u);
      sums.at[i] = j == 0 ? value : sums.at[i] + value;
    }
  }
  Run<Bits, kSumRun> result;
  AX_UNROLL
  for (int i = 0; i < kSumRun; ++i) result.at[i] = bits_of(sums.at[i]);
  store_run<kSumRun>(out, type_at(0), aligned, row * params.width + column, count, result);
}

}  // namespace gpu
}  // namespace ax
