// Compiles one CUDA kernel as the launcher does, and writes its cubin to standard output.
//
//   compile ARCH FAMILY ENTRY                 unspecialised, which checks every branch
//   compile ARCH FAMILY ENTRY CONSTANT...     specialised, through the disk cache
#include <iostream>
#include <vector>

#include "runtime/cuda/compiler.h"

namespace {

ax::cuda::Binary compile(const std::vector<std::string>& words) {
  const int architecture = std::stoi(words.at(0));
  const ax::gpu::EntryPoint entry{words.at(1).c_str(), words.at(2).c_str()};
  ax::gpu::Specialisation specialisation{&entry, {}};
  if (words.size() == 3) return ax::cuda::compile(specialisation, architecture, false);
  for (size_t i = 3; i < words.size(); ++i) {
    specialisation.constants.at(i - 3) = std::stoul(words[i], nullptr, 0);
  }
  return ax::cuda::compile_cached(specialisation, architecture);
}

}  // namespace

int main(int argc, char** argv) try {
  std::cout << compile({argv + 1, argv + argc}).image;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
