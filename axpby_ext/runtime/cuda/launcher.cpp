// Runs the kernels on MLX's CUDA streams. Never call array::data() here: it moves the buffer to
// managed memory.
#include "gpu/launcher.h"

#include <map>
#include <mutex>
#include <stdexcept>

#include "cuda/compiler.h"
#include "mlx/backend/cuda/device.h"
#include "mlx/primitives.h"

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

// An empty array that is marked as not contiguous.
mx::array make_nothing() {
  mx::array nothing(mx::Shape{0}, mx::float32, nullptr, {});
  nothing.set_data(mx::allocator::malloc(0), 0, {1}, {false, false, false});
  return nothing;
}

class CudaLauncher final : public Launcher {
 public:
  [[nodiscard]] const char* name() const override { return "cuda"; }

  // MLX exports only its allocator of managed memory, and a buffer from anywhere else would be
  // neither counted, cached nor donated. But its unary ops give a strided input's result device
  // memory of the result's own size, and launch nothing when that input is empty.
  void allocate(mx::array& out, mx::Stream stream) override {
    if (out.has_primitive()) return mx::Exp(stream).eval_gpu(nothing_, out);
    // They take the stream from the result's primitive, which a temporary lacks.
    mx::array like(out.shape(), out.dtype(), std::make_shared<mx::Exp>(stream), {});
    allocate(like, stream);
    out.copy_shared_buffer(like);
  }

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

  const std::vector<mx::array> nothing_{make_nothing()};
  std::mutex mutex_;
  std::map<std::pair<int, Specialisation>, CUfunction> functions_;
};

}  // namespace
}  // namespace ax::gpu

ax::gpu::Launcher* axpby_make_launcher(const char* /*directory*/) {
  return new ax::gpu::CudaLauncher;
}
