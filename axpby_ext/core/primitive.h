// The base of every primitive: one `evaluate` serves all back ends.
#pragma once

#include <memory>
#include <vector>

#include "core/dims.h"
#include "mlx/primitives.h"

namespace ax {

using Arrays = std::vector<mx::array>;

// A zero gradient would flow on into whatever made the integers, which may refuse it.
mx::array without_gradient_if_integer(const mx::array& a, mx::Stream stream);

// Where a primitive is being evaluated: see runtime/backend.h, which defines eval_cpu and eval_gpu.
class Backend;

class Primitive : public mx::Primitive, public std::enable_shared_from_this<Primitive> {
 public:
  using mx::Primitive::Primitive;

  void eval_cpu(const Arrays& inputs, Arrays& outputs) final;
  void eval_gpu(const Arrays& inputs, Arrays& outputs) final;

 protected:
  virtual void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) = 0;
};

}  // namespace ax
