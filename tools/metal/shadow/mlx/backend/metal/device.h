// Stands in for MLX's header of this name: the part of it that the launcher uses, spelt the same.
// shadow/device.cpp implements it.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "mlx/array.h"
#include "mlx/stream.h"
#include "shadow/library.h"

namespace NS {

struct String {
  [[nodiscard]] const char* utf8String() const { return text.c_str(); }

  std::string text;
};

}  // namespace NS

namespace MTL {

// It stands where MLX's CPU allocator has the header of a buffer, 8 bytes before the bytes. That is
// aligned as a Metal buffer is, so the emulated GPU takes the buffer to start there. A buffer that
// is not the allocator's keeps its misalignment.
struct Buffer {
  void* contents() { return this; }
};

// The chip that AXPBY_EMULATOR_CHIP names, or else the smallest.
class Device {
 public:
  NS::String* name();

  [[nodiscard]] size_t maxThreadgroupMemoryLength() const { return emulator::kMaxGroupMemory; }

 private:
  NS::String name_;
};

struct Size {
  Size(size_t width, size_t height, size_t depth) : width(width), height(height), depth(depth) {}

  size_t width;
  size_t height;
  size_t depth;
};

enum DataType : uint8_t { DataTypeUInt };

using Library = emulator::Library;

struct ComputePipelineState : emulator::Pipeline {
  [[nodiscard]] size_t maxTotalThreadsPerThreadgroup() const { return max_threads; }
};

}  // namespace MTL

namespace mlx::core::metal {

using MTLFCList = std::vector<std::tuple<const void*, MTL::DataType, size_t>>;

class CommandEncoder {
 public:
  explicit CommandEncoder(Stream stream) : stream_(stream) {}

  void set_compute_pipeline_state(MTL::ComputePipelineState* kernel) { next_.pipeline = kernel; }

  void set_input_array(const array& a, int slot) { bind(a, slot, false); }

  void set_output_array(array& a, int slot) { bind(a, slot, true); }

  template <class T>
  void set_bytes(const T* values, int count, int slot) {
    bind(std::as_bytes(std::span(values, count)), slot);
  }

  template <class T>
  void set_bytes(const T& value, int slot) {
    set_bytes(&value, 1, slot);
  }

  void set_threadgroup_memory_length(size_t length, int index);

  void add_temporary(array a);

  // Queues the kernel on the CPU stream, and forgets the bindings so that a missing one shows.
  void dispatch_threadgroups(MTL::Size grid, MTL::Size group);

 private:
  void bind(const array& a, int slot, bool writable);
  void bind(std::span<const std::byte> bytes, int slot);

  Stream stream_;
  emulator::Dispatch next_;
};

// Like MLX's, it caches libraries and pipelines by name alone.
class Device {
 public:
  MTL::Device* mtl_device() { return &device_; }

  MTL::Library* get_library(const std::string& name, const std::string& path);

  MTL::Library* get_library(const std::string& name, const std::function<std::string()>& builder);

  MTL::ComputePipelineState* get_kernel(const std::string& base_name, MTL::Library* library,
                                        const std::string& hash_name, const MTLFCList& constants);

 private:
  MTL::Device device_;
  std::mutex mutex_;
  std::map<std::string, MTL::Library> libraries_;
  std::map<std::pair<MTL::Library*, std::string>, MTL::ComputePipelineState> pipelines_;
};

Device& device(mlx::core::Device);

CommandEncoder& get_command_encoder(Stream stream);

}  // namespace mlx::core::metal
