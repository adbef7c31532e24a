// The base of every primitive. One `evaluate` serves all back ends, and what all primitives owe to
// MLX's transforms is done here.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/dims.h"
#include "mlx/primitives.h"

namespace ax {

using Arrays = std::vector<mx::array>;

// By output; empty where nothing used the output, so that no infinity in it is multiplied by 0. At
// least one is not empty.
using Cotangents = std::vector<std::optional<mx::array>>;

// `a` as a constant of the calculus.
mx::array without_gradient(const mx::array& a, mx::Stream stream);

// Where a primitive is being evaluated: see runtime/backend.h, which defines eval_cpu and eval_gpu.
class Backend;

class Primitive : public mx::Primitive, public std::enable_shared_from_this<Primitive> {
 public:
  using mx::Primitive::Primitive;

  // The outputs for these inputs. The primitive must be held by a shared_ptr. No gradient passes an
  // integer input or output, so the calculus never meets one.
  Arrays apply(Arrays inputs);

  // It must also refuse, with std::invalid_argument, all shapes that `evaluate` cannot take:
  // shapeless compilation brings some that the op function never saw, and asks only this.
  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override = 0;

  // The batching rule: see `core_rank` and `batched`.
  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override;

  // Under shapeless compilation, MLX's own ops may hand on a tangent or a cotangent of the first
  // shape that they saw. These two refuse it.
  Arrays jvp(const Arrays& primals, const Arrays& tangents, const std::vector<int>& argnums) final;
  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) final;

  [[nodiscard]] bool is_equivalent(const mx::Primitive& other) const final;

  // Whether each element of its one output comes from that element of its inputs, which broadcast.
  [[nodiscard]] virtual bool is_elementwise() const { return false; }

  // Whether it multiplies the rows of its first input by a matrix that the others hold, but for one
  // that may be added to the result.
  [[nodiscard]] virtual bool is_matmul() const { return false; }
  [[nodiscard]] virtual bool is_addend(size_t /*input*/) const { return false; }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) final;
  void eval_gpu(const Arrays& inputs, Arrays& outputs) final;

 protected:
  [[nodiscard]] virtual mx::Dtype output_dtype(const Arrays& inputs, size_t output) const = 0;

  virtual void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) = 0;

  // The jvp.
  virtual Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                                 const std::vector<int>& argnums) = 0;

  // The vjp.
  virtual Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                           const std::vector<int>& argnums, const Arrays& outputs) = 0;

  // Whether mx.compile may merge the two. `other` is of the same class.
  [[nodiscard]] virtual bool equals(const Primitive& /*other*/) const { return false; }

  // How many last axes of an input of this rank do not broadcast with the other inputs' axes, like
  // the core dimensions of a generalised ufunc.
  [[nodiscard]] virtual int core_rank(size_t /*input*/, int /*rank*/) const { return 0; }

  // The outputs with the batch on their first axis, for inputs that have it there, of length 1 if
  // they are not mapped. All have equally many axes before their core.
  virtual Arrays batched(Arrays inputs) { return apply(std::move(inputs)); }

  // For `batched`: repeats those of `arrays` that are not mapped to the batch that `among` have.
  void share_batch(std::span<mx::array> arrays, std::span<const mx::array> among);

 private:
  bool has_one_output_ = true;
};

// The only output of a new primitive.
template <class P, class... Arguments>
mx::array apply_new(Arrays inputs, Arguments&&... arguments) {
  return std::move(
      std::make_shared<P>(std::forward<Arguments>(arguments)...)->apply(std::move(inputs))[0]);
}

}  // namespace ax
