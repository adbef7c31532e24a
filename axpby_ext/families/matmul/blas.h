// The BLAS that multiplies tiles: OpenBLAS from the scipy-openblas32 package, or Accelerate on a
// Mac. It is loaded privately, so it neither sees nor changes the copies in NumPy, SciPy and
// PyTorch.
#pragma once

#include <cstdint>
#include <string>

namespace ax::cpu::blas {

// OpenBLAS has buffers for this many callers at once.
constexpr int kMaxCallers = 64;

// Loads the library, before any other call here. Returns why it cannot, or nothing.
std::string load(const std::string& path);

bool is_loaded();

// The library, and for OpenBLAS its version and the processor whose kernels it runs.
std::string describe();

// A row-major matrix, or the transpose of one.
template <class T>
struct Matrix {
  const T* data;
  int64_t pitch;
  bool transposed;
};

struct Sizes {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

// c = alpha * a @ b + beta * c, on the calling thread. If beta is 0, c is not read.
template <class T>
void gemm(Sizes sizes, T alpha, Matrix<T> a, Matrix<T> b, T beta, T* c, int64_t c_pitch);

}  // namespace ax::cpu::blas
