// Compiles kernels with NVRTC, which needs neither a toolkit nor a GPU.
#pragma once

#include <string>

#include "runtime/gpu/specialisation.h"

namespace ax::cuda {

struct Binary {
  std::string symbol;  // the kernel's mangled name
  std::string image;   // a cubin
};

// `architecture` is a compute capability, such as 90. Unspecialised, the constants are variables:
// such a kernel is not for running, but compiling it checks every branch.
Binary compile(const gpu::Specialisation& specialisation, int architecture,
               bool specialised = true);

// The same, from the disk cache if it is there.
Binary compile_cached(const gpu::Specialisation& specialisation, int architecture);

}  // namespace ax::cuda
