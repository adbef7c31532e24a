// What a GPU back end provides. Each is a library of its own beside the module, because it links
// against symbols that only one build of MLX has.
#pragma once

#include <span>
#include <string>

#include "core/internals/shortcuts.h"
#include "mlx/array.h"
#include "mlx/stream.h"
#include "runtime/gpu/specialisation.h"

namespace mx = mlx::core;

namespace ax::gpu {

// A kernel's arguments are its inputs, its outputs and its parameters, in that order.
struct Launch {
  Specialisation specialisation;
  std::span<const mx::array* const> inputs;   // null where the kernel reads nothing
  std::span<const mx::array* const> outputs;  // null where it writes nothing
  std::span<const std::byte> params;
  uint32_t group_array_bytes;  // that the kernel uses of its AX_GROUP_ARRAY, or 0 if it has none
  uint32_t grid_width;         // in groups of kThreads; never 0
  uint32_t grid_height;
};

// What launch plans know of a GPU.
struct Hardware {
  int64_t cores;              // each runs whole threadgroups: CUDA's multiprocessors
  int64_t core_memory_bytes;  // of threadgroup memory, for all the groups that run on one at once
  int64_t cache_bytes;        // of the last cache, which they all share
};

class Launcher {
 public:
  virtual ~Launcher() = default;

  [[nodiscard]] virtual const char* name() const = 0;

  // What went wrong, short of failing, while the launcher started. Usually empty.
  [[nodiscard]] virtual std::string warning() const { return {}; }

  // Where the kernels come from, for a report.
  [[nodiscard]] virtual const char* origin() const = 0;

  [[nodiscard]] virtual Hardware hardware(mx::Device device) const = 0;

  // Gives a non-empty array row-major memory. On CUDA, MLX's public allocator has managed memory.
  void allocate(mx::array& out, mx::Stream stream) {
    if (internals::takes_shortcuts()) return allocate_on_device(out, stream);
    out.set_data(mx::allocator::malloc(out.nbytes()));
  }

  virtual void allocate_on_device(mx::array& out, mx::Stream stream) = 0;

  // A number congruent to the device address of the first element, modulo kVectorBytes.
  [[nodiscard]] virtual uint64_t address(const mx::array& array) const = 0;

  // Compiles or loads a kernel, as its first launch would. Several threads may call it at once.
  virtual void prepare(const Specialisation& specialisation, mx::Device device) = 0;

  virtual void launch(const Launch& launch, mx::Stream stream) = 0;

  // Keeps an array that is no input or output of the primitive until its kernels have run.
  // Families ask Queue::scratch for one.
  virtual void keep(const mx::array& temporary, mx::Stream stream) = 0;

  // As Backend::catch_up. False if it has no way to tell when memory has been freed. Metal has
  // none: there MLX commits after each large array, and stays about ten commits ahead.
  virtual bool catch_up(mx::Stream /*stream*/, bool /*overlap*/) { return false; }
};

}  // namespace ax::gpu

// Each back end's one export. `directory` is where its library lies.
extern "C" __attribute__((visibility("default"))) ax::gpu::Launcher* axpby_make_launcher(
    const char* directory);
