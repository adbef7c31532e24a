// MLX's CUDA headers include {fmt} without shipping it. They use it only in code that is never
// instantiated here, so a declaration is enough.
#pragma once

#include <cassert>
#include <string>

namespace fmt {

template <class... Args>
std::string format(const char* pattern, const Args&... args);

}  // namespace fmt
