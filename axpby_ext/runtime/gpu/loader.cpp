#include "runtime/gpu/loader.h"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <stdexcept>

#include "mlx/backend/metal/metal.h"
#include "mlx/device.h"

namespace ax::gpu {
namespace {

std::atomic<Launcher*> emulated{nullptr};

std::filesystem::path module_directory() {
  Dl_info info{};
  dladdr(&emulated, &info);
  return std::filesystem::absolute(info.dli_fname).parent_path();
}

// Taken at import, before the program can change its working directory.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const std::filesystem::path kDirectory = module_directory();

// Launchers live until exit: work may still be queued when static objects are destroyed.
Launcher* load(const std::filesystem::path& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* factory = handle != nullptr ? dlsym(handle, "axpby_make_launcher") : nullptr;
  if (factory == nullptr) {
    throw std::runtime_error(std::string("[mlx_axpby] Cannot load the GPU back end: ") + dlerror() +
                             ". Reinstall mlx-axpby, or pass stream=mx.cpu.");
  }
  return reinterpret_cast<decltype(&axpby_make_launcher)>(factory)(library.parent_path().c_str());
}

}  // namespace

const char* backend_name() {
  if (!mx::is_available(mx::Device::gpu)) return nullptr;
  return mx::metal::is_available() ? "metal" : "cuda";
}

Launcher& launcher() {
  static Launcher* const loaded =
      load(kDirectory / (mx::metal::is_available() ? "libaxpby_metal.so" : "libaxpby_cuda.so"));
  return *loaded;
}

void emulate(const std::string& library) {
  static auto& known = *new std::map<std::string, Launcher*>{{"", nullptr}};
  if (!known.contains(library)) known.emplace(library, load(library));
  emulated = known[library];
}

Launcher* emulator() { return emulated; }

}  // namespace ax::gpu
