// Runs the kernels on MLX's CUDA streams.
#include "runtime/gpu/launcher.h"

#include <stdexcept>
#include <vector>

#include "core/internals/cuda_backend.h"
#include "runtime/cuda/compiler.h"
#include "runtime/gpu/kernel_cache.h"

namespace ax::gpu {
namespace {

// As many as Metal allows.
constexpr size_t kMaxArguments = 31;

void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = "unknown error";
  cuGetErrorString(result, &reason);
  throw std::runtime_error(std::string("[mlx_axpby] The CUDA driver failed: ") + reason);
}

// In the order of MLX's devices.
std::vector<Hardware> measure_devices() {
  check(cuInit(0));
  std::vector<Hardware> all;
  for (int index = 0; index < mx::device_count(mx::Device::gpu); ++index) {
    CUdevice device = 0;
    check(cuDeviceGet(&device, index));
    const auto ask = [device](CUdevice_attribute attribute) {
      int value = 0;
      check(cuDeviceGetAttribute(&value, attribute, device));
      return value;
    };
    all.push_back({ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                   ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
                   ask(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)});
  }
  return all;
}

class CudaLauncher final : public Launcher {
 public:
  [[nodiscard]] const char* name() const override { return "cuda"; }

  [[nodiscard]] const char* origin() const override { return "NVRTC"; }

  [[nodiscard]] Hardware hardware(mx::Device device) const override {
    return hardware_.at(device.index);
  }

  void allocate_on_device(mx::array& out, mx::Stream stream) override {
    allocator_.allocate(out, stream);
  }

  [[nodiscard]] uint64_t address(const mx::array& array) const override {
    return reinterpret_cast<uintptr_t>(mx::gpu_ptr<void>(array));
  }

  void prepare(const Specialisation& specialisation, mx::Device device) override {
    function(specialisation, mx::cu::device(device));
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

  bool catch_up(mx::Stream stream, bool overlap) override {
    thread_local std::future<void> previous;
    std::future<void> next = internals::once_freed(mx::cu::get_command_encoder(stream));
    if (overlap) std::swap(next, previous);
    if (next.valid()) next.wait();
    return true;
  }

 private:
  CUfunction function(const Specialisation& specialisation, mx::cu::Device& device) {
    return functions_.get(specialisation, device.cuda_device(), [&] {
      const cuda::Binary binary =
          cuda::compile_cached(specialisation, device.compute_capability_major() * 10 +
                                                   device.compute_capability_minor());
      device.make_current();
      CUmodule module = nullptr;
      CUfunction loaded = nullptr;
      check(cuModuleLoadData(&module, binary.image.data()));
      check(cuModuleGetFunction(&loaded, module, binary.symbol.c_str()));
      return loaded;
    });
  }

  internals::DeviceAllocator allocator_;
  KernelCache<CUfunction> functions_;
  const std::vector<Hardware> hardware_ = measure_devices();
};

}  // namespace
}  // namespace ax::gpu

ax::gpu::Launcher* axpby_make_launcher(const char* /*directory*/) {
  return new ax::gpu::CudaLauncher;
}
