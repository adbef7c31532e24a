// The kernels' source as one string. The build writes it, for each back end, with cmake/embed.py.
#pragma once

namespace ax::gpu {

extern const char* const kKernelSource;

}  // namespace ax::gpu
