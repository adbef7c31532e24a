// The base of every primitive: one `evaluate` serves all back ends.
#pragma once

#include <memory>
#include <vector>

#include "cpu/run.h"
#include "gpu/run.h"
#include "mlx/primitives.h"

namespace ax {

using Arrays = std::vector<mx::array>;

// A zero gradient would flow on into whatever made the integers, which may refuse it.
mx::array without_gradient_if_integer(const mx::array& a, mx::Stream stream);

// Where a primitive is being evaluated.
class Backend {
 public:
  // The CPU if `launcher` is null.
  Backend(gpu::Launcher* launcher, mx::Stream stream) : launcher_(launcher), stream_(stream) {}

  [[nodiscard]] bool is_gpu() const { return launcher_ != nullptr; }

  // Gives `out` row-major memory.
  void allocate(mx::array& out) const;

  // Gives `out` memory with these dense strides: that of an input that is laid out alike and
  // needed no more, if there is one. Returns whether there was.
  bool allocate_or_reuse(mx::array& out, const mx::Strides& strides,
                         std::span<const mx::array> inputs) const;

  // Each family declares a `run` for its job in namespace cpu and another in namespace gpu.
  template <class Job>
  void execute(const Job& job) const {
    launcher_ != nullptr ? run(job, gpu::Queue{*launcher_, stream_})
                         : run(job, cpu::Queue{stream_});
  }

 private:
  gpu::Launcher* launcher_;
  mx::Stream stream_;
};

class Primitive : public mx::Primitive, public std::enable_shared_from_this<Primitive> {
 public:
  using mx::Primitive::Primitive;

  void eval_cpu(const Arrays& inputs, Arrays& outputs) final;
  void eval_gpu(const Arrays& inputs, Arrays& outputs) final;

 protected:
  virtual void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) = 0;
};

}  // namespace ax
