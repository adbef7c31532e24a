// The entry points of the loss kernels. A dialect header must come first.
#pragma once

#include "families/loss/kernels_backward.h"
#include "families/loss/kernels_forward.h"

using namespace ax::gpu;

#define AX_LOSS_BUFFERS                                                                      \
  AX_INPUT(logits, 0), AX_INPUT(second, 1), AX_INPUT(indices, 2), AX_INPUT(temperatures, 3), \
      AX_INPUT(first_states, 4), AX_OUTPUT(statistics, 5), AX_OUTPUT(picks, 6),              \
      AX_OUTPUT(summary, 7), AX_PARAMS(LossParams, 8)
#define AX_LOSS_ARGUMENTS                                                                       \
  LossBuffers{logits, second, indices, temperatures, first_states, statistics, picks, summary}, \
      params

AX_KERNEL loss_rows(AX_LOSS_BUFFERS) {
  AX_SHARED LossScratch scratch;
  read_rows(AX_LOSS_ARGUMENTS, scratch, AX_POSITION);
}

AX_KERNEL loss_parts(AX_LOSS_BUFFERS) { merge_rows(AX_LOSS_ARGUMENTS, AX_POSITION); }

#define AX_GRADIENT_BUFFERS                                                            \
  AX_INPUT(logits, 0), AX_INPUT(second, 1), AX_INPUT(indices, 2), AX_INPUT(dpicks, 3), \
      AX_INPUT(statistics, 4), AX_INPUT(picks, 5), AX_INPUT(dsummary, 6),              \
      AX_INPUT(temperatures, 7), AX_OUTPUT(gradient, 8), AX_PARAMS(LossParams, 9)
#define AX_GRADIENT_ARGUMENTS                                          \
  GradientBuffers{logits, second,   indices,      dpicks,  statistics, \
                  picks,  dsummary, temperatures, gradient},           \
      params

AX_KERNEL loss_gradient(AX_GRADIENT_BUFFERS) { write_gradient(AX_GRADIENT_ARGUMENTS, AX_POSITION); }

AX_KERNEL loss_picked_gradient(AX_GRADIENT_BUFFERS) {
  write_picked_gradient(AX_GRADIENT_ARGUMENTS, AX_POSITION);
}
