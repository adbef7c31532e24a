// Compiles one CUDA kernel as the launcher does, and writes its cubin to standard output.
//
//   compile                                   lists the entry points
//   compile ARCH ENTRY                        unspecialised, which checks every branch
//   compile ARCH ENTRY CONSTANT...            specialised, through the disk cache
#include <algorithm>
#include <iostream>
#include <vector>

#include "cuda/compiler.h"

namespace {

ax::cuda::Binary compile(const std::vector<std::string>& words) {
  using ax::gpu::kKernelNames;
  const auto* entry = std::ranges::find(kKernelNames, words.at(1));
  if (entry == kKernelNames.end()) throw std::invalid_argument("No entry point " + words[1]);
  ax::gpu::Specialisation specialisation{ax::gpu::Kernel(entry - kKernelNames.begin())};
  const int architecture = std::stoi(words[0]);
  if (words.size() == 2) return ax::cuda::compile(specialisation, architecture, false);
#define AX_READ_CONSTANT(name, index) \
  if (words.size() > 2 + (index)) specialisation.name = std::stoul(words[2 + (index)], nullptr, 0);
  AX_CONSTANTS(AX_READ_CONSTANT)
  return ax::cuda::compile_cached(specialisation, architecture);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 1) {
    for (const char* name : ax::gpu::kKernelNames) std::cout << name << '\n';
  } else {
    std::cout << compile({argv + 1, argv + argc}).image;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
