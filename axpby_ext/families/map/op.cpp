#include "families/map/op.h"

#include "core/axes.h"
#include "core/checks.h"
#include "families/reduce/op_shapes.h"

namespace ax {
namespace {

constexpr const char* kOneElement = " must be a number or an array with one element";

// Both ops are sums of products of their operands, so the derivative by one operand is its partner.
class SumOfProducts : public Elementwise {
 public:
  using Elementwise::Elementwise;

 protected:
  // What the operand in `slot` is multiplied by.
  [[nodiscard]] virtual Operand partner(const Operands& operands, int slot) const = 0;

  mx::array pull_back(const Operands& operands, int slot, const mx::array& cotangent) final {
    return pull_back_product(*operands[slot].array(), partner(operands, slot), cotangent, stream());
  }

  mx::array push_forward(const Operands& operands, const Tangents& tangents) final;
};

class Axpby final : public SumOfProducts {
 public:
  Axpby(mx::Stream stream, Type domain, mx::Dtype dtype)
      : SumOfProducts(stream, Map::axpby, domain, dtype) {}

  [[nodiscard]] const char* name() const override { return "Axpby"; }

 private:
  [[nodiscard]] Operand partner(const Operands& operands, int slot) const override {
    return operands[(slot + 2) % 4];
  }
};

class Affine final : public SumOfProducts {
 public:
  Affine(mx::Stream stream, Type domain, mx::Dtype dtype)
      : SumOfProducts(stream, Map::affine, domain, dtype) {}

  [[nodiscard]] const char* name() const override { return "Affine"; }

 private:
  [[nodiscard]] Operand partner(const Operands& operands, int slot) const override {
    return slot < 2 ? operands[1 - slot] : 1.0;
  }
};

// The kernels take only the real part of a coefficient, so a complex factor goes first.
struct Term {
  Operand value;
  Operand coefficient;

  Term(const mx::array& a, const Operand& b)
      : value(b.is_complex() ? b : a), coefficient(b.is_complex() ? a : b) {}
};

mx::array add_term(const Term& term, const Operand& sum, mx::Dtype dtype, mx::Stream stream) {
  const mx::array* value = term.value.array();
  const Type domain = float_domain(dtype, *value);
  return std::make_shared<Affine>(stream, domain, dtype)->of({term.value, term.coefficient, sum});
}

mx::array SumOfProducts::push_forward(const Operands& operands, const Tangents& tangents) {
  std::vector<Term> terms;
  for (int slot = 0; slot < kMaxOperands; ++slot) {
    if (const auto& tangent = tangents[slot]) terms.emplace_back(*tangent, partner(operands, slot));
  }
  // Partial sums stay in float32, so that a half result is rounded once.
  const auto type_after = [&](size_t done) {
    return done == terms.size() ? dtype() : mx::promote_types(dtype(), mx::float32);
  };
  if (terms.size() == 1) return add_term(terms[0], kNothing, dtype(), stream());
  mx::array sum =
      scaled_sum({terms[0].value, terms[1].value, terms[0].coefficient, terms[1].coefficient},
                 float_domain(dtype()), type_after(2), stream());
  for (size_t i = 2; i < terms.size(); ++i)
    sum = add_term(terms[i], sum, type_after(i + 1), stream());
  return sum;
}

}  // namespace

Operand check_coefficient(const char* op, const char* argument, const Operand& coefficient,
                          mx::Stream stream) {
  const mx::array* array = coefficient.array();
  if (array == nullptr) return coefficient;
  check_input(op, argument, *array, stream);
  if (coefficient.is_complex()) fail<TypeError>(op, argument, " must be real, got complex64.");
  if (array->size() != 1) {
    fail(op, argument, kOneElement, ", got shape ", describe(array->shape()), ".");
  }
  if (array->ndim() == 0) return *array;
  return drop_axes(*array, last_axes(array->ndim()), stream,
                   std::string("[") + op + "] " + argument + kOneElement);
}

mx::array axpby(const mx::array& x, const mx::array& y, const Operand& alpha, const Operand& beta,
                mx::Dtype dtype, mx::Stream stream) {
  check_input("axpby", "x", x, stream);
  check_input("axpby", "y", y, stream);
  check_broadcast("axpby", "x", x.shape(), "y", y.shape());
  return scaled_sum({x, y, check_coefficient("axpby", "alpha", alpha, stream),
                     check_coefficient("axpby", "beta", beta, stream)},
                    float_domain(dtype), dtype, stream);
}

mx::array affine(const mx::array& x, const Operand& mul, const Operand& add, mx::Dtype dtype,
                 mx::Stream stream) {
  check_input("affine", "x", x, stream);
  check_dtype("affine", "dtype", dtype, stream);
  if (is_complex(x)
          ? dtype != mx::complex64
          : !mx::issubdtype(dtype, mx::floating) && dtype != mx::uint8 && dtype != mx::uint32) {
    fail<TypeError>("affine", "dtype must be ",
                    is_complex(x) ? "complex64 for a complex x" : "a float type, uint8 or uint32",
                    ", got ", dtype, ".");
  }
  return add_term({x, check_coefficient("affine", "mul", mul, stream)},
                  check_coefficient("affine", "add", add, stream), dtype, stream);
}

mx::array scaled_sum(const Operands& operands, Type domain, mx::Dtype dtype, mx::Stream stream) {
  return std::make_shared<Axpby>(stream, domain, dtype)->of(operands);
}

mx::array scale(const mx::array& x, const Operand& factor, mx::Dtype dtype, mx::Stream stream) {
  if (factor.array() == nullptr && factor.number() == 1 && x.dtype() == dtype) return x;
  return add_term({x, factor}, kNothing, dtype, stream);
}

}  // namespace ax
