#include "families/matmul/blas.h"

#include <dlfcn.h>

#include <tuple>

namespace ax::cpu::blas {
namespace {

// The numbers of CBLAS's enums, and of Accelerate's BLAS_THREADING_SINGLE_THREADED.
constexpr int kRowMajor = 101;
constexpr int kAsItIs = 111;
constexpr int kTransposed = 112;
constexpr int kOneThread = 1;

#if defined(__APPLE__)
constexpr const char* kPrefix = "";
#else
constexpr const char* kPrefix = "scipy_";
#endif

template <class T>
using Gemm = void(int, int, int, int, int, int, T, const T*, int, const T*, int, T, T*, int);

void* library = nullptr;
std::tuple<Gemm<float>*, Gemm<double>*> gemms;
// Accelerate's setting belongs to the calling thread, and exists from macOS 15 on.
int (*set_threading)(int) = nullptr;

template <class Function>
Function* find(const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, (std::string(kPrefix) + name).c_str()));
}

}  // namespace

std::string load(const std::string& path) {
  library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return dlerror();
  gemms = {find<Gemm<float>>("cblas_sgemm"), find<Gemm<double>>("cblas_dgemm")};
  if (!is_loaded()) return path + " has no " + kPrefix + "cblas_sgemm";
  // Its own threads would divide a tile by their number, and so change the bits.
  if (auto* set_threads = find<void(int)>("openblas_set_num_threads")) set_threads(1);
  set_threading = find<int(int)>("BLASSetThreading");
  return {};
}

bool is_loaded() { return std::get<0>(gemms) != nullptr && std::get<1>(gemms) != nullptr; }

std::string describe() {
  auto* configuration = find<const char*()>("openblas_get_config");
  return configuration != nullptr ? configuration() : "Accelerate";
}

template <class T>
void gemm(Sizes sizes, T alpha, Matrix<T> a, Matrix<T> b, T beta, T* c, int64_t c_pitch) {
  if (set_threading != nullptr) set_threading(kOneThread);
  const auto narrow = [](int64_t n) { return static_cast<int>(n); };
  std::get<Gemm<T>*>(gemms)(kRowMajor, a.transposed ? kTransposed : kAsItIs,
                            b.transposed ? kTransposed : kAsItIs, narrow(sizes.rows),
                            narrow(sizes.columns), narrow(sizes.depth), alpha, a.data,
                            narrow(a.pitch), b.data, narrow(b.pitch), beta, c, narrow(c_pitch));
}

template void gemm(Sizes, float, Matrix<float>, Matrix<float>, float, float*, int64_t);
template void gemm(Sizes, double, Matrix<double>, Matrix<double>, double, double*, int64_t);

}  // namespace ax::cpu::blas
