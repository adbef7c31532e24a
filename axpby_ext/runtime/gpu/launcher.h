// What a GPU back end provides. Each is a library of its own beside the module, because it links
// against symbols that only one build of MLX has.
#pragma once

#include <span>
#include <string>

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
  uint32_t grid_width;  // in groups of kThreads; never 0
  uint32_t grid_height;
};

class Launcher {
 public:
  virtual ~Launcher() = default;

  [[nodiscard]] virtual const char* name() const = 0;

  // What went wrong, short of failing, while the launcher started. Usually empty.
  [[nodiscard]] virtual std::string warning() const { return {}; }

  // Gives a non-empty array row-major device memory.
  virtual void allocate(mx::array& out, mx::Stream stream) = 0;

  // A number congruent to the device address of the first element, modulo kVectorBytes.
  [[nodiscard]] virtual uint64_t address(const mx::array& array) const = 0;

  virtual void launch(const Launch& launch, mx::Stream stream) = 0;

  // Keeps an array that is no input or output of the primitive until its kernels have run.
  // Families ask Queue::scratch for one.
  virtual void keep(const mx::array& temporary, mx::Stream stream) = 0;
};

}  // namespace ax::gpu

// Each back end's one export. `directory` is where its library lies.
extern "C" __attribute__((visibility("default"))) ax::gpu::Launcher* axpby_make_launcher(
    const char* directory);
