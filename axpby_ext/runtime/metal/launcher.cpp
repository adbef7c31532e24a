// Runs the kernels on MLX's Metal streams.
#include "runtime/gpu/launcher.h"

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>

#include "core/internals/metal_backend.h"
#include "runtime/gpu/source.h"

namespace ax::gpu {
namespace {

// The metallib's file name, or nothing if the build had no Metal compiler.
constexpr std::string_view kMetallib = AX_METALLIB;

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

  void allocate(mx::array& out, mx::Stream /*stream*/) override {
    out.set_data(mx::allocator::malloc(out.nbytes()));
  }

  // A Metal buffer starts on a boundary wider than any vector.
  [[nodiscard]] uint64_t address(const mx::array& array) const override { return array.offset(); }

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
    encoder.dispatch_threadgroups(MTL::Size(launch.grid_width, launch.grid_height, 1),
                                  MTL::Size(kThreads, 1, 1));
  }

  void keep(const mx::array& temporary, mx::Stream stream) override {
    mx::metal::get_command_encoder(stream).add_temporary(temporary);
  }

 private:
  MTL::ComputePipelineState* pipeline(const Specialisation& specialisation) {
    const std::scoped_lock lock(mutex_);
    MTL::ComputePipelineState*& cached = pipelines_[specialisation];
    if (cached == nullptr) cached = build_pipeline(specialisation);
    return cached;
  }

  // MLX keeps the libraries that it has compiled, by name.
  MTL::Library* library_of(const std::string& family) {
    if (metallib_ != nullptr) return metallib_;
    return internals::metal_device().get_library(
        "mlx_axpby_source_" + family, [&] { return std::string(kernel_source(family)); });
  }

  MTL::ComputePipelineState* build_pipeline(const Specialisation& specialisation) {
    const Constants& values = specialisation.constants;
    mx::metal::MTLFCList constants;
    for (size_t i = 0; i < values.size(); ++i) {
      constants.emplace_back(&values[i], MTL::DataTypeUInt, i);
    }
    MTL::ComputePipelineState* state = internals::metal_device().get_kernel(
        specialisation.entry->name, library_of(specialisation.entry->family), specialisation.name(),
        constants);
    if (state->maxTotalThreadsPerThreadgroup() < kThreads) {
      throw std::runtime_error("[mlx_axpby] This GPU cannot run " + std::to_string(kThreads) +
                               " threads of " + specialisation.name() + " in a threadgroup.");
    }
    return state;
  }

  std::mutex mutex_;
  MTL::Library* metallib_ = nullptr;
  std::map<Specialisation, MTL::ComputePipelineState*> pipelines_;
  std::string warning_;
};

}  // namespace
}  // namespace ax::gpu

ax::gpu::Launcher* axpby_make_launcher(const char* directory) {
  return new ax::gpu::MetalLauncher(directory);
}
