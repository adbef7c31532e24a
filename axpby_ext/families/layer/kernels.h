// The entry point of the layers' kernels. A dialect header must come first.
#pragma once

#include "families/layer/kernels_rows.h"

using namespace ax::gpu;

AX_KERNEL layer_rows(AX_INPUT(input, 0), AX_INPUT(cotangent, 1), AX_INPUT(offsets, 2),
                     AX_INPUT(weight, 3), AX_INPUT(bias, 4), AX_INPUT(freqs, 5),
                     AX_OUTPUT(result, 6), AX_OUTPUT(weight_sums, 7), AX_OUTPUT(bias_sums, 8),
                     AX_PARAMS(LayerParams, 9)) {
  AX_SHARED LayerScratch scratch;
  do_rows(
      LayerBuffers{input, cotangent, offsets, weight, bias, freqs, result, weight_sums, bias_sums},
      params, scratch, AX_POSITION);
}
