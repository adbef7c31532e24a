// Runs the kernels on MLX's Metal streams.
#include "runtime/gpu/launcher.h"

#include <algorithm>
#include <functional>
#include <stdexcept>

#include "core/internals/metal_backend.h"
#include "runtime/gpu/kernel_cache.h"
#include "runtime/gpu/source.h"

namespace ax::gpu {
namespace {

// The metallib's file name, or nothing if the build could not make one.
constexpr std::string_view kMetallib = AX_METALLIB;

// Metal tells neither the number of cores nor the size of the last cache, so they are judged by the
// chip's class. Chips of one class then also share their plans, and so their results' bits.
Hardware measure_device() {
  constexpr int64_t kCachePerCore = 1 << 20;
  MTL::Device* device = internals::metal_device().mtl_device();
  const std::string_view chip = device->name()->utf8String();
  const int64_t cores = chip.ends_with("Ultra") ? 64
                        : chip.ends_with("Max") ? 32
                        : chip.ends_with("Pro") ? 16
                                                : 8;
  return {cores, static_cast<int64_t>(device->maxThreadgroupMemoryLength()), cores * kCachePerCore};
}

class MetalLauncher final : public Launcher {
 public:
  explicit MetalLauncher(const std::string& directory) {
    if (kMetallib.empty()) return;
    const std::string path = directory + "/" + std::string(kMetallib);
    try {
      metallib_ = internals::metal_device().get_library("mlx_axpby", path);
    } catch (const std::exception& error) {
      warning_ = "[mlx_axpby] Cannot load " + path +
                 ", so the kernels will be compiled from source at first use. " + error.what();
    }
  }

  [[nodiscard]] const char* name() const override { return "metal"; }

  [[nodiscard]] std::string warning() const override { return warning_; }

  [[nodiscard]] const char* origin() const override {
    return metallib_ != nullptr ? "metallib" : "embedded source";
  }

  [[nodiscard]] Hardware hardware(mx::Device /*device*/) const override { return hardware_; }

  void allocate_on_device(mx::array& out, mx::Stream /*stream*/) override {
    out.set_data(mx::allocator::malloc(out.nbytes()));
  }

  [[nodiscard]] uint64_t address(const mx::array& array) const override {
    return internals::metal_address(array);
  }

  void prepare(const Specialisation& specialisation, mx::Device /*device*/) override {
    pipeline(specialisation);
  }

  void launch(const Launch& launch, mx::Stream stream) override {
    auto& encoder = mx::metal::get_command_encoder(stream);
    encoder.set_compute_pipeline_state(pipeline(launch.specialisation));
    // Metal wants something in every slot, and in one that may be written it must be a buffer.
    const uint32_t unused = 0;
    const mx::array* any_output = *std::ranges::find_if(launch.outputs, std::identity());
    int slot = 0;
    for (const mx::array* input : launch.inputs) {
      input != nullptr ? encoder.set_input_array(*input, slot) : encoder.set_bytes(unused, slot);
      ++slot;
    }
    for (const mx::array* output : launch.outputs) {
      encoder.set_output_array(const_cast<mx::array&>(output != nullptr ? *output : *any_output),
                               slot);
      ++slot;
    }
    encoder.set_bytes(launch.params.data(), static_cast<int>(launch.params.size()), slot);
    if (launch.group_array_bytes != 0) {
      encoder.set_threadgroup_memory_length(launch.group_array_bytes, 0);
    }
    encoder.dispatch_threadgroups(MTL::Size(launch.grid_width, launch.grid_height, 1),
                                  MTL::Size(kThreads, 1, 1));
  }

  void keep(const mx::array& temporary, mx::Stream stream) override {
    mx::metal::get_command_encoder(stream).add_temporary(temporary);
  }

 private:
  MTL::ComputePipelineState* pipeline(const Specialisation& specialisation) {
    return pipelines_.get(specialisation, 0, [&] { return build_pipeline(specialisation); });
  }

  // MLX keeps the libraries that it has compiled, by name.
  static MTL::Library* compile(const EntryPoint& entry) {
    const std::string name = entry.name;
    return internals::metal_device().get_library("mlx_axpby_" + name, [&] {
      return std::string("#define AX_ONE_KERNEL\n") + kernel_source(entry.family) +
             "AX_INSTANTIATE(" + name + ")\n";
    });
  }

  // The metallib lacks a family that the build could not compile. The system's compiler may differ.
  MTL::ComputePipelineState* build_pipeline(const Specialisation& specialisation) {
    std::string from_metallib;
    try {
      if (metallib_ != nullptr) return specialise(specialisation, metallib_);
    } catch (const std::exception& error) {
      from_metallib = std::string("\nFrom the metallib: ") + error.what();
    }
    try {
      return specialise(specialisation, compile(*specialisation.entry));
    } catch (const std::exception& error) {
      throw std::runtime_error(error.what() + from_metallib);
    }
  }

  static MTL::ComputePipelineState* specialise(const Specialisation& specialisation,
                                               MTL::Library* library) {
    const Constants& values = specialisation.constants;
    mx::metal::MTLFCList constants;
    for (size_t i = 0; i < values.size(); ++i) {
      constants.emplace_back(&values[i], MTL::DataTypeUInt, i);
    }
    MTL::ComputePipelineState* state = internals::metal_device().get_kernel(
        specialisation.entry->name, library, specialisation.name(), constants);
    if (state->maxTotalThreadsPerThreadgroup() < kThreads) {
      throw std::runtime_error("This GPU cannot run " + std::to_string(kThreads) +
                               " threads of it in a threadgroup.");
    }
    return state;
  }

  const Hardware hardware_ = measure_device();
  MTL::Library* metallib_ = nullptr;
  KernelCache<MTL::ComputePipelineState*> pipelines_;
  std::string warning_;
};

}  // namespace
}  // namespace ax::gpu

ax::gpu::Launcher* axpby_make_launcher(const char* directory) {
  return new ax::gpu::MetalLauncher(directory);
}
