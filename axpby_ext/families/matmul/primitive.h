// The primitives of matmuls. Operands have at least two axes and real float types, which may
// differ.
#pragma once

#include "core/primitive.h"
#include "families/matmul/plan.h"

namespace ax {

// What both have in common. Their inputs are in the order of a job's slots.
class MatmulPrimitive : public Primitive {
 public:
  MatmulPrimitive(mx::Stream stream, const char* op) : Primitive(stream), op_(op) {}

  [[nodiscard]] bool is_matmul() const final { return true; }

 protected:
  // The job, but for its arrays.
  [[nodiscard]] virtual MatmulJob settings() const = 0;

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) final;

  [[nodiscard]] int core_rank(size_t /*input*/, int /*rank*/) const final { return 2; }

  const char* op_;
};

// The result's shape, for a[..., M, K] @ b[..., K, N] as they are named in messages.
mx::Shape product_shape(const char* op, const char* a_name, const mx::Shape& a, const char* b_name,
                        const mx::Shape& b);

// alpha * a @ b + beta * addend.
mx::array apply_matmul(const char* op, const mx::array& a, const mx::array& b,
                       const std::optional<mx::array>& addend, double alpha, double beta,
                       mx::Stream stream);

// The gradient of an operand: alpha * a @ b, summed over the batch axes along which `operand` was
// broadcast, and in its type.
mx::array product_like(const char* op, const mx::array& a, const mx::array& b, double alpha,
                       const mx::array& operand, mx::Stream stream);

}  // namespace ax
