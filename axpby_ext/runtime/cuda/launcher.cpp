// Runs the kernels on MLX's CUDA streams.
#include "runtime/gpu/launcher.h"

#include <map>
#include <mutex>
#include <stdexcept>

#include "core/internals/cuda_backend.h"
#include "runtime/cuda/compiler.h"

namespace ax::gpu {
namespace {

// As many as Metal allows.
constexpr size_t kMaxArguments = 31;

void check(CUresult result, const Specialisation& specialisation) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = "unknown error";
  cuGetErrorString(result, &reason);
  throw std::runtime_error("[mlx_axpby] Cannot load " + specialisation.name() + ": " + reason);
}

class CudaLauncher final : public Launcher {
 public:
  [[nodiscard]] const char* name() const override { return "cuda"; }

  void allocate(mx::array& out, mx::Stream stream) override { allocator_.allocate(out, stream); }

  [[nodiscard]] uint64_t address(const mx::array& array) const override {
    return reinterpret_cast<uintptr_t>(mx::gpu_ptr<void>(array));
  }

  void launch(const Launch& launch, mx::Stream stream) override {
    auto& encoder = mx::cu::get_command_encoder(stream);
    CUfunction kernel = function(launch.specialisation, encoder.device());
    std::array<void*, kMaxArguments> pointers{};
    std::array<void*, kMaxArguments> arguments{};
    size_t slot = 0;
    const auto bind = [&](std::span<const mx::array* const> arrays, auto declare) {
      for (const mx::array* array : arrays) {
        if (array != nullptr) {
          (encoder.*declare)(*array);
          pointers.at(slot) = mx::gpu_ptr<void>(*array);
        }
        arguments.at(slot) = static_cast<void*>(&pointers[slot]);
        ++slot;
      }
    };
    bind(launch.inputs, &mx::cu::CommandEncoder::set_input_array);
    bind(launch.outputs, &mx::cu::CommandEncoder::set_output_array);
    arguments.at(slot) = const_cast<std::byte*>(launch.params.data());
    encoder.add_kernel_node_raw(kernel, dim3(launch.grid_width, launch.grid_height), dim3(kThreads),
                                {}, 0, arguments.data());
  }

  void keep(const mx::array& temporary, mx::Stream stream) override {
    mx::cu::get_command_encoder(stream).add_temporary(temporary);
  }

 private:
  CUfunction function(const Specialisation& specialisation, mx::cu::Device& device) {
    const std::scoped_lock lock(mutex_);
    CUfunction& cached = functions_[{device.cuda_device(), specialisation}];
    if (cached == nullptr) {
      const cuda::Binary binary =
          cuda::compile_cached(specialisation, device.compute_capability_major() * 10 +
                                                   device.compute_capability_minor());
      device.make_current();
      CUmodule module = nullptr;
      check(cuModuleLoadData(&module, binary.image.data()), specialisation);
      check(cuModuleGetFunction(&cached, module, binary.symbol.c_str()), specialisation);
    }
    return cached;
  }

  internals::DeviceAllocator allocator_;
  std::mutex mutex_;
  std::map<std::pair<int, Specialisation>, CUfunction> functions_;
};

}  // namespace
}  // namespace ax::gpu

ax::gpu::Launcher* axpby_make_launcher(const char* /*directory*/) {
  return new ax::gpu::CudaLauncher;
}
