#include "runtime/cuda/compiler.h"

#include <memory>
#include <stdexcept>
#include <vector>

#include "runtime/cuda/cache.h"
#include "runtime/gpu/source.h"

// The part of NVRTC that is used. MLX has loaded the library; its header comes only in a 90 MB
// package, which would be too much to ask of a CPU build.
extern "C" {
struct NvrtcProgram;
int nvrtcVersion(int* major, int* minor);
const char* nvrtcGetErrorString(int result);
int nvrtcCreateProgram(NvrtcProgram** program, const char* source, const char* name, int headers,
                       const char* const* contents, const char* const* names);
int nvrtcDestroyProgram(NvrtcProgram** program);
int nvrtcAddNameExpression(NvrtcProgram* program, const char* expression);
int nvrtcCompileProgram(NvrtcProgram* program, int count, const char* const* options);
int nvrtcGetLoweredName(NvrtcProgram* program, const char* expression, const char** name);
int nvrtcGetProgramLogSize(NvrtcProgram* program, size_t* size);
int nvrtcGetProgramLog(NvrtcProgram* program, char* log);
int nvrtcGetCUBINSize(NvrtcProgram* program, size_t* size);
int nvrtcGetCUBIN(NvrtcProgram* program, char* cubin);
}

namespace ax::cuda {
namespace {

void check(int result) {
  if (result != 0) {
    throw std::runtime_error(std::string("NVRTC failed: ") + nvrtcGetErrorString(result));
  }
}

std::string fetch(NvrtcProgram* program, int (*get_size)(NvrtcProgram*, size_t*),
                  int (*get)(NvrtcProgram*, char*)) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

std::vector<std::string> options_for(const gpu::Specialisation& specialisation, int architecture) {
  std::vector<std::string> options = {
      "--std=c++17",      "--disable-warnings",
      "--minimal",        "--fmad=false",
      "--ftz=false",      "--prec-div=true",
      "--prec-sqrt=true", "--gpu-architecture=sm_" + std::to_string(architecture)};
  int index = 0;
  for (const uint32_t value : specialisation.constants) {
    options.push_back("-DAX_CONSTANT_" + std::to_string(index++) + "=" + std::to_string(value) +
                      "u");
  }
  return options;
}

}  // namespace

Binary compile(const gpu::Specialisation& specialisation, int architecture, bool specialised) {
  NvrtcProgram* program = nullptr;
  check(nvrtcCreateProgram(&program, gpu::kernel_source(specialisation.entry->family),
                           "mlx_axpby.cu", 0, nullptr, nullptr));
  const std::unique_ptr<NvrtcProgram*, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                             nvrtcDestroyProgram);
  const std::string instance = std::string(specialisation.entry->name) + "<0>";
  check(nvrtcAddNameExpression(program, instance.c_str()));

  std::vector<std::string> options = options_for(specialisation, architecture);
  if (!specialised) options.insert(options.end(), {"-DAX_UNSPECIALISED", "--Ofast-compile=max"});
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());
  if (nvrtcCompileProgram(program, static_cast<int>(pointers.size()), pointers.data()) != 0) {
    throw std::runtime_error("NVRTC cannot compile " + specialisation.name() + ":\n" +
                             fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  }
  const char* symbol = nullptr;
  check(nvrtcGetLoweredName(program, instance.c_str(), &symbol));
  return {symbol, fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN)};
}

Binary compile_cached(const gpu::Specialisation& specialisation, int architecture) {
  const std::string source = digest(gpu::kernel_source(specialisation.entry->family));
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  std::string key = source + " " + std::to_string(major) + "." + std::to_string(minor) + " " +
                    specialisation.entry->name;
  for (const std::string& option : options_for(specialisation, architecture)) key += " " + option;

  if (const auto entry = read_cache(key)) {
    const size_t split = entry->find('\n');
    return {entry->substr(0, split), entry->substr(split + 1)};
  }
  Binary binary = compile(specialisation, architecture);
  write_cache(key, binary.symbol + '\n' + binary.image);
  return binary;
}

}  // namespace ax::cuda
