#include "families/arithmetic/arithmetic.h"

#include "core/axes.h"
#include "core/checks.h"

namespace ax {
namespace {

constexpr const char* kOneElement = " must be a number or an array with one element";

mx::array multiply_add(const mx::array& x, const Operand& factor, const Operand& term,
                       mx::Dtype dtype, mx::Stream stream) {
  return apply_map(Map::affine, {x, factor, term}, float_domain(dtype, x), dtype, stream);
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
  return apply_map(Map::axpby,
                   {x, y, check_coefficient("axpby", "alpha", alpha, stream),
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
  return multiply_add(x, check_coefficient("affine", "mul", mul, stream),
                      check_coefficient("affine", "add", add, stream), dtype, stream);
}

mx::array scale(const mx::array& x, const Operand& factor, mx::Dtype dtype, mx::Stream stream) {
  if (factor.array() == nullptr && factor.number() == 1 && x.dtype() == dtype) return x;
  if (!factor.is_complex()) return multiply_add(x, factor, kNothing, dtype, stream);
  // The kernel takes only the real part of a factor.
  if (!is_complex(x)) return multiply_add(*factor.array(), x, kNothing, dtype, stream);
  const mx::array conjugate = apply_map(Map::conj, {x}, Type::c64, mx::complex64, stream);
  return apply_map(Map::conj_product, {conjugate, factor}, Type::c64, dtype, stream);
}

mx::array Arithmetic::add(const Operand& a, const Operand& b) const {
  return apply_map(Map::axpby, {a, b, 1.0, 1.0}, float_domain(dtype_), dtype_, stream_);
}

mx::array Arithmetic::subtract(const Operand& a, const Operand& b) const {
  return apply_map(Map::axpby, {a, b, 1.0, -1.0}, float_domain(dtype_), dtype_, stream_);
}

mx::array Arithmetic::multiply(const mx::array& a, const Operand& b) const {
  return scale(a, b, dtype_, stream_);
}

mx::array Arithmetic::absorbing_product(const Operand& a, const Operand& b) const {
  return apply_map(Map::absorbing_product, {a, b}, float_domain(dtype_), dtype_, stream_);
}

mx::array Arithmetic::divide(const Operand& a, const Operand& b) const {
  return apply_map(Map::divide, {a, b}, float_domain(dtype_), dtype_, stream_);
}

mx::array Arithmetic::select(const mx::array& condition, const Operand& a, const Operand& b) const {
  return apply_map(Map::select, {without_gradient(condition, stream_), a, b}, float_domain(dtype_),
                   dtype_, stream_);
}

mx::array Arithmetic::equal(const mx::array& a, const Operand& b) const {
  const bool whole = !is_inexact(a) && b.array() != nullptr && !is_inexact(*b.array());
  return apply_map(Map::equal, {a, b}, whole ? Type::i64 : float_domain(dtype_), mx::bool_,
                   stream_);
}

mx::array Arithmetic::less(const Operand& a, const Operand& b) const {
  return apply_map(Map::less, {a, b}, float_domain(dtype_), mx::bool_, stream_);
}

}  // namespace ax
