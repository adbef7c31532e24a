#include "runtime/cpu/isa.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace ax::cpu {
namespace {

bool is_supported([[maybe_unused]] std::string_view isa) {
#if defined(__x86_64__)
  if (isa == "avx512") {
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl");
  }
  // Every processor with these two has F16C.
  if (isa == "avx2") return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
  return true;
}

size_t choose() {
  const char* setting = std::getenv("AXPBY_CPU_ISA");
  const std::string wanted = setting != nullptr ? setting : "";
  std::string choices;
  for (size_t i = 0; i < std::size(kIsaNames); ++i) {
    if (!is_supported(kIsaNames[i])) continue;
    if (wanted.empty() || wanted == kIsaNames[i]) return i;
    choices += (choices.empty() ? "" : ", ") + std::string(kIsaNames[i]);
  }
  throw std::invalid_argument("[mlx_axpby] AXPBY_CPU_ISA is '" + wanted +
                              "', but this processor runs only: " + choices + ".");
}

}  // namespace

size_t chosen_isa() {
  static const size_t chosen = choose();
  return chosen;
}

}  // namespace ax::cpu
