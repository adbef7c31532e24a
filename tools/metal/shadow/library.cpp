#include "shadow/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "runtime/fault.h"

namespace emulator {
namespace {

// Apple's GPUs allow 1024, but fewer to a kernel that needs many registers.
constexpr int kMaxThreads = 896;

constexpr size_t kMaxFunctionConstants = 128;

const char* own_path() {
  Dl_info info{};
  dladdr(&kMaxThreads, &info);
  return info.dli_fname;
}

// So that a check can tell whether the tests reach every kernel.
void record_use(const std::string& kernel) {
  if (const char* log = std::getenv("AXPBY_EMULATOR_LOG")) {
    std::ofstream(log, std::ios::app) << kernel + "\n";
  }
}

}  // namespace

Library::Library(const std::filesystem::path& path)
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw Fault(text("Cannot load the library: ", dlerror()));
}

Library Library::from_source(const std::string& source) {
  constexpr std::string_view kInstantiate = "AX_INSTANTIATE(";
  const size_t last_line = source.rfind(kInstantiate);
  const size_t name = last_line + kInstantiate.size();
  const std::filesystem::path folder = std::filesystem::path(own_path()).parent_path();
  for (std::filesystem::path path : std::filesystem::directory_iterator(folder)) {
    if (path.extension() != ".metal") continue;
    std::ifstream compiled(path);
    if (source.substr(0, last_line) == std::string(std::istreambuf_iterator<char>(compiled), {})) {
      Library library(path.replace_extension(".so"));
      library.only_kernel_ = source.substr(name, source.find(")\n", name) - name);
      return library;
    }
  }
  throw Fault("The source is none of those that emulator.py compiled in advance.");
}

template <class T>
T* Library::find(const std::string& symbol) const {
  return reinterpret_cast<T*>(dlsym(handle_, symbol.c_str()));
}

Pipeline Library::specialise(const std::string& kernel, const std::string& name,
                             const std::map<size_t, uint32_t>& constants) const {
  Pipeline pipeline;
  pipeline.name = name;
  pipeline.entry = find<void()>("kernel_" + kernel);
  if (pipeline.entry == nullptr || (!only_kernel_.empty() && kernel != only_kernel_)) {
    throw Fault(text("The library has no kernel ", kernel, "."));
  }

  const int* asked = find<int>("max_threads_" + kernel);
  pipeline.max_threads = std::min(kMaxThreads, asked != nullptr ? *asked : kMaxThreads);

  for (size_t index = 0; index < kMaxFunctionConstants; ++index) {
    auto* variable = find<uint32_t>("function_constant_" + std::to_string(index));
    if (variable == nullptr) continue;
    if (!constants.contains(index)) {
      throw Fault(text(name, ": function constant ", index, " has no value."));
    }
    pipeline.constants.emplace_back(variable, constants.at(index));
  }

  const auto* image = find<const std::byte*>("library_image");
  pipeline.image = {image[0], image[1]};
  pipeline.run = find<decltype(emulator_run)>("emulator_run");
  record_use(kernel);
  return pipeline;
}

}  // namespace emulator
