// The shadow of MLX's Metal device, and the limits that Metal sets on the host's calls.
#include "mlx/backend/metal/device.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <utility>

#include "core/internals/cpu_backend.h"
#include "mlx/memory.h"
#include "runtime/fault.h"

NS::String* MTL::Device::name() {
  const char* chip = std::getenv("AXPBY_EMULATOR_CHIP");
  name_.text = chip != nullptr ? chip : "Apple M1";
  return &name_;
}

namespace mlx::core::metal {
namespace {

using emulator::Binding;
using emulator::Fault;
using emulator::text;

constexpr int kBufferSlots = 31;
constexpr size_t kMaxSetBytes = 4096;
constexpr size_t kVectorBytes = 16;

Binding& take_slot(emulator::Dispatch& dispatch, int slot) {
  if (slot < 0 || slot >= kBufferSlots) throw Fault(text("There is no buffer slot ", slot, "."));
  std::erase_if(dispatch.bindings, [slot](const Binding& b) { return b.slot == slot; });
  Binding& binding = dispatch.bindings.emplace_back();
  binding.slot = slot;
  return binding;
}

using Clock = std::chrono::steady_clock;

// Of a kernel whose host neither waits nor ends.
constexpr std::chrono::milliseconds kLongestDelay{200};
constexpr std::chrono::microseconds kPause{50};

// A GPU may start a kernel at any time before the host waits for it. Starting only then shows
// every buffer that the host frees too early, on each run.
void wait_until_asleep(pid_t thread, Clock::time_point deadline) {
  const std::string path = text("/proc/self/task/", thread, "/stat");
  for (std::string line; Clock::now() < deadline; std::this_thread::sleep_for(kPause)) {
    // Over its memory limit, MLX waits for the device without sleeping.
    if (mlx::core::get_active_memory() > mlx::core::get_memory_limit()) return;
    std::getline(std::ifstream(path), line);
    if (line.find(") R ") == std::string::npos) return;
    line.clear();
  }
}

void check_size(const emulator::Dispatch& dispatch) {
  const std::string& name = dispatch.pipeline->name;
  const size_t threads = dispatch.group[0] * dispatch.group[1] * dispatch.group[2];
  if (threads == 0 || threads > dispatch.pipeline->max_threads) {
    throw Fault(text(name, ": a threadgroup of ", threads, " threads, where the pipeline allows ",
                     dispatch.pipeline->max_threads, "."));
  }
  for (int axis = 0; axis < 3; ++axis) {
    const size_t side = dispatch.grid[axis] * dispatch.group[axis];
    if (side == 0 || side > UINT32_MAX) {
      throw Fault(text(name, ": a side of the grid has ", side, " threads."));
    }
  }
}

}  // namespace

void CommandEncoder::bind(const array& a, int slot, bool writable) {
  if (a.data_shared_ptr() == nullptr) throw Fault(text("Buffer ", slot, " is not allocated."));
  Binding& binding = take_slot(next_, slot);
  binding.writable = writable;
  // A strong reference would hide a missing add_temporary, and prevent donation.
  binding.owner = a.data_shared_ptr();
  binding.buffer = static_cast<std::byte*>(allocator::Buffer(a.buffer()).raw_ptr());
  binding.misalignment =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(a.buffer().ptr()) % kVectorBytes);
  binding.first = binding.begin = binding.end = a.offset();
  if (a.size() == 0) return;
  const auto itemsize = static_cast<int64_t>(a.itemsize());
  for (size_t d = 0; d < a.ndim(); ++d) {
    const int64_t reach = (a.shape()[d] - 1) * a.strides()[d] * itemsize;
    (reach < 0 ? binding.begin : binding.end) += reach;
  }
  binding.end += itemsize;
}

void CommandEncoder::bind(std::span<const std::byte> bytes, int slot) {
  if (bytes.size() > kMaxSetBytes)
    throw Fault(text("set_bytes is given ", bytes.size(), " bytes."));
  Binding& binding = take_slot(next_, slot);
  binding.bytes.assign(bytes.begin(), bytes.end());
  binding.end = std::ssize(bytes);
}

void CommandEncoder::set_threadgroup_memory_length(size_t length, int index) {
  if (index != 0 || length % kVectorBytes != 0) {
    throw Fault(text("Threadgroup memory ", index, " cannot have ", length, " bytes."));
  }
  next_.group_array_bytes = length;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is MLX's
void CommandEncoder::add_temporary(array a) { ax::internals::keep_on_cpu(a, stream_); }

void CommandEncoder::dispatch_threadgroups(MTL::Size grid, MTL::Size group) {
  emulator::Dispatch dispatch = std::exchange(next_, {});
  if (dispatch.pipeline == nullptr) throw Fault("A dispatch has no pipeline.");
  dispatch.grid = {grid.width, grid.height, grid.depth};
  dispatch.group = {group.width, group.height, group.depth};
  check_size(dispatch);
  ax::internals::enqueue_on_cpu(
      [dispatch = std::move(dispatch), host = gettid(), queued = Clock::now()]() mutable {
        wait_until_asleep(host, queued + kLongestDelay);
        dispatch.pipeline->run(dispatch);
      },
      stream_);
}

MTL::Library* Device::get_library(const std::string& name, const std::string& path) {
  const std::scoped_lock lock(mutex_);
  return &libraries_.try_emplace(name, path).first->second;
}

MTL::Library* Device::get_library(const std::string& name,
                                  const std::function<std::string()>& builder) {
  const std::scoped_lock lock(mutex_);
  return &libraries_.try_emplace(name, MTL::Library::from_source(builder())).first->second;
}

MTL::ComputePipelineState* Device::get_kernel(const std::string& base_name, MTL::Library* library,
                                              const std::string& hash_name,
                                              const MTLFCList& constants) {
  std::map<size_t, uint32_t> values;
  for (const auto& [value, type, index] : constants) {
    values[index] = *static_cast<const uint32_t*>(value);
  }
  const std::scoped_lock lock(mutex_);
  const MTL::ComputePipelineState state{library->specialise(base_name, hash_name, values)};
  return &pipelines_.try_emplace({library, hash_name}, state).first->second;
}

Device& device(mlx::core::Device /*device*/) {
  static auto& instance = *new Device;  // kernels may still be queued at exit
  return instance;
}

CommandEncoder& get_command_encoder(Stream stream) {
  thread_local std::map<int, CommandEncoder> encoders;
  return encoders.try_emplace(stream.index, stream).first->second;
}

}  // namespace mlx::core::metal
