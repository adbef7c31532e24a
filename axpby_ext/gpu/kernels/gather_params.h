// The names and parameters of the gather kernels.
#pragma once

#define AX_GATHER_KERNELS(X)
