// The names and parameters of the reduce kernels.
#pragma once

#define AX_REDUCE_KERNELS(X)
