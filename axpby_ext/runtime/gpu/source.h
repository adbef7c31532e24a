// The kernels' source. The build writes it, for each back end, with cmake/embed.py.
#pragma once

#include <string_view>

namespace ax::gpu {

// All that one family's kernels need, as one string.
const char* kernel_source(std::string_view family);

}  // namespace ax::gpu
