// Picks the instruction set.
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/kernels.h"

namespace ax::cpu {

extern const Kernels avx512_kernels, avx2_kernels, neon_kernels, baseline_kernels;

namespace {

// Best first.
std::vector<const Kernels*> supported() {
#if defined(__aarch64__)
  return {&neon_kernels};
#else
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    found.push_back(&avx512_kernels);
  }
  // Every processor with these two has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    found.push_back(&avx2_kernels);
  }
#endif
  found.push_back(&baseline_kernels);
  return found;
#endif
}

const Kernels& choose() {
  const char* setting = std::getenv("AXPBY_CPU_ISA");
  const std::string wanted = setting != nullptr ? setting : "";
  std::string choices;
  for (const Kernels* candidate : supported()) {
    if (wanted.empty() || wanted == candidate->isa) return *candidate;
    choices += (choices.empty() ? "" : ", ") + std::string(candidate->isa);
  }
  throw std::invalid_argument("[mlx_axpby] AXPBY_CPU_ISA is '" + wanted +
                              "', but this processor runs only: " + choices + ".");
}

}  // namespace

const Kernels& kernels() {
  static const Kernels& chosen = choose();
  return chosen;
}

}  // namespace ax::cpu
