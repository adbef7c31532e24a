// MLX's CUDA headers include {fmt} without shipping it. They use it only in code that is never
// instantiated here, so a declaration is enough.
// A change shows as: an error when compiling, or an undefined fmt symbol when the launcher loads.
#pragma once

#include <cassert>
#include <string>

namespace fmt {

template <class... Args>
std::string format(const char* pattern, const Args&... args);

}  // namespace fmt
