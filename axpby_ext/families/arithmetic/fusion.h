// A formula with arrays for its inputs, which makes arrays of its values.
#pragma once

#include "core/operand.h"
#include "families/arithmetic/fused.h"

namespace ax {

// The type of the values between steps.
inline mx::Dtype dtype_of(Type domain) {
  return domain == Type::f64 ? mx::float64 : domain == Type::c64 ? mx::complex64 : mx::float32;
}

class Fusion {
 public:
  using Value = Formula::Value;

  // A primitive that has yet to be applied.
  struct Call {
    std::shared_ptr<Fused> primitive;
    std::vector<int> sources;  // which of the arrays are its inputs; ascending
  };

  Fusion(Formula formula, Arrays inputs, Type domain, mx::Stream stream)
      : formula_(std::move(formula)), arrays_(std::move(inputs)), domain_(domain), s_(stream) {}

  Formula& formula() { return formula_; }
  [[nodiscard]] const Arrays& arrays() const { return arrays_; }
  [[nodiscard]] Type domain() const { return domain_; }

  // A new input.
  Value add(const mx::array& a);

  // Null unless the value is an input.
  [[nodiscard]] const mx::array* array_of(Value value) const;

  // `value`, broadcast to a shape.
  Value with_shape(Value value, const mx::Shape& shape);

  // An array with the shape of a value, which costs nothing to evaluate.
  [[nodiscard]] mx::array shape_of(Value value) const;

  // Values of one shape share a primitive, as far as they can. Each must depend on an input.
  [[nodiscard]] Arrays compute(const std::vector<Value>& values,
                               const std::vector<mx::Dtype>& dtypes) const;

  // The same, if it takes just one primitive.
  [[nodiscard]] std::optional<Call> one_call(const std::vector<Value>& values,
                                             const std::vector<mx::Dtype>& dtypes) const;

  // Of floats, or with `truths` of bool.
  [[nodiscard]] Arrays reduce(Value terms, bool truths, const ReduceSpec& how) const;

  // The transforms of the formula's results, which have this shape or these types.
  Arrays vjp(const Cotangents& cotangents, const std::vector<int>& argnums, const mx::Shape& shape);
  Arrays jvp(const Arrays& tangents, const std::vector<int>& argnums,
             const std::vector<mx::Dtype>& dtypes);

 private:
  using Places = std::vector<size_t>;

  [[nodiscard]] bool has_fixed_shapes() const;
  [[nodiscard]] Operand step_by_step(Value value) const;
  [[nodiscard]] mx::array sum_like(Value terms, const mx::array& x, const mx::Shape& shape) const;
  [[nodiscard]] Arrays pick(const std::vector<int>& sources) const;
  [[nodiscard]] Call call_for(const std::vector<Value>& values,
                              std::vector<mx::Dtype> dtypes) const;
  [[nodiscard]] std::vector<Places> groups_of(const std::vector<Value>& values,
                                              const std::vector<mx::Dtype>& dtypes,
                                              const Places& places) const;

  Formula formula_;
  Arrays arrays_;
  Type domain_;
  mx::Stream s_;
};

}  // namespace ax
