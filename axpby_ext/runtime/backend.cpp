#include "runtime/backend.h"

#include <algorithm>
#include <stdexcept>

#include "core/internals/arrays.h"
#include "core/internals/tracing.h"
#include "core/strides.h"
#include "mlx/memory.h"
#include "runtime/cpu/alignment.h"
#include "runtime/cpu/memory.h"
#include "runtime/gpu/loader.h"

namespace ax {
namespace {

bool has_float64(const Arrays& arrays) {
  return std::ranges::any_of(arrays, [](const mx::array& a) { return a.dtype() == mx::float64; });
}

bool is_over_limit() { return mx::get_active_memory() > mx::get_memory_limit(); }

}  // namespace

void Backend::allocate(mx::array& out) const {
  if (launcher_ != nullptr && out.size() != 0) {
    launcher_->allocate(out, stream_);
  } else {
    out.set_data(cpu::allocate(out.nbytes()));
  }
}

bool Backend::allocate_or_reuse(mx::array& out, const mx::Strides& strides,
                                std::span<const mx::array> inputs,
                                const std::function<bool(const mx::array&)>& accepts) const {
  const mx::array::Flags flags = internals::dense_flags(out.shape(), strides);
  for (const mx::array& input : inputs) {
    if (out.size() != 0 && internals::can_donate(input, out) &&
        has_layout(input, out.shape(), strides) && (!accepts || accepts(input))) {
      out.copy_shared_buffer(input, strides, flags, out.size());
      return true;
    }
  }
  allocate(out);
  if (!flags.row_contiguous) out.copy_shared_buffer(out, strides, flags, out.size());
  return false;
}

gpu::Queue Backend::gpu_queue() const {
  if (launcher_ == nullptr) throw std::logic_error("[mlx_axpby] This op has no loop for the CPU.");
  return {*launcher_, stream_};
}

bool Backend::catch_up(bool overlap) const {
  if (launcher_ == nullptr) return internals::drain(stream_);
  return launcher_->catch_up(stream_, overlap && !is_over_limit());
}

void Primitive::eval_cpu(const Arrays& inputs, Arrays& outputs) {
  if (gpu::emulator() != nullptr && !has_float64(inputs) && !has_float64(outputs)) {
    return eval_gpu(inputs, outputs);
  }
  const Backend backend(nullptr, stream());
  // MLX itself waits only after every tenth op, so its peak would vary with the timing of threads.
  if (is_over_limit()) backend.catch_up(false);
  if (std::ranges::all_of(inputs, cpu::is_aligned)) return evaluate(inputs, outputs, backend);
  Arrays readable;
  for (const mx::array& input : inputs) readable.push_back(cpu::aligned(input, {stream()}));
  evaluate(readable, outputs, backend);
}

void Primitive::eval_gpu(const Arrays& inputs, Arrays& outputs) {
  gpu::Launcher* launcher = device() == mx::Device::gpu ? &gpu::launcher() : gpu::emulator();
  evaluate(inputs, outputs, Backend(launcher, stream()));
}

}  // namespace ax
