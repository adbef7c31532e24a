#include "families/map/op_unary.h"

#include <algorithm>
#include <cmath>

#include "core/checks.h"
#include "families/map/gradient.h"
#include "math/integer.h"
#include "mlx/ops.h"

namespace ax {
namespace {

// Whether the op leaves every value of this type as it is.
bool changes_nothing(Map map, mx::Dtype dtype) {
  switch (map) {
    case Map::conj: return dtype != mx::complex64;
    case Map::ceil:
    case Map::floor:
    case Map::round: return is_integer(type_of(dtype));
    case Map::abs: return dtype == mx::bool_ || mx::issubdtype(dtype, mx::unsignedinteger);
    case Map::sign:
    case Map::square: return dtype == mx::bool_;
    default: return false;
  }
}

// Integers stay integers where the op has a kernel for them. bool has none: float32 holds it.
Type domain_for(Map map, mx::Dtype dtype) {
  const Type type = type_of(dtype);
  return is_integer(type) && type != Type::b8 && has_kernel(map, type) ? type : float_domain(dtype);
}

// MLX's own op, for complex input that we have no kernel for. It is found through the namespace of
// its argument, in a template, so that an op which MLX lacks is no error until it is called.
template <class Array>
mx::array pass_on(Map map, const Array& a, mx::Stream stream) {
#define AX_PASS_ON(unused, name, ...)                                    \
  case Map::name:                                                        \
    if constexpr (requires { name(a, stream); }) return name(a, stream); \
    break;
  try {
    switch (map) {
      AX_REAL_OPS(AX_PASS_ON, )
      case Map::sign: return mx::sign(a, stream);
      case Map::square: return mx::square(a, stream);
      default: break;
    }
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): said below in our form
  }
  fail(name_of(map), "a is complex64, for which this op is not defined.");
}

mx::array evaluate(const Function& function, const mx::array& a, mx::Dtype dtype, mx::Stream s) {
  return function(a, domain_for(function.map, a.dtype()), dtype, s);
}

// The parameter as the kernel will see it.
double in_domain(double parameter, const mx::array& x) {
  return x.dtype() == mx::float64 ? parameter : static_cast<float>(parameter);
}

}  // namespace

bool has_kernel(Map map, Type domain) {
#define AX_MATCHES(name, ...) || map == Map::name
  if (is_integer(domain)) return false AX_INTEGER_MAPS(AX_MATCHES);
  return domain != Type::c64 AX_COMPLEX_MAPS(AX_MATCHES);
}

mx::Dtype unary_dtype(Map map, mx::Dtype input) {
  if (map == Map::logical_not) return mx::bool_;
  if (map == Map::negative && input == mx::bool_) {
    fail("negative", "a is bool, which has no negative. Use logical_not.");
  }
  if (map == Map::abs && input == mx::complex64) return mx::float32;
  return has_kernel(map, Type::i64) ? input : at_least_float(input);
}

mx::array unary(Map map, const mx::array& a, mx::Stream stream) {
  check_input(name_of(map), "a", a, stream);
  if (changes_nothing(map, a.dtype())) return a;
  if (a.dtype() == mx::complex64 && !has_kernel(map, Type::c64)) return pass_on(map, a, stream);
  return evaluate({map}, a, unary_dtype(map, a.dtype()), stream);
}

mx::array unary_grad(Map map, const mx::array& x, const mx::array& g, mx::Dtype dtype,
                     mx::Stream stream) {
  return Function{map}.pull_back(x, g, dtype, stream);
}

mx::array round(const mx::array& a, int64_t decimals, mx::Stream stream) {
  const bool whole = is_integer(type_of(a));
  if (decimals == 0 || (whole && decimals > 0)) return unary(Map::round, a, stream);
  check_input("round", "a", a, stream);
  const double digits = std::abs(static_cast<double>(decimals));
  if (whole) {
    const double counted = std::min<double>(digits, math::integer::kMaxDigits + 1);
    return evaluate({Map::round_to_multiple, counted}, a, a.dtype(), stream);
  }
  const Map map = decimals > 0 ? Map::round_to_fraction : Map::round_to_multiple;
  return evaluate({map, std::pow(10.0, digits)}, a, a.dtype(), stream);
}

mx::array powf(const mx::array& x, double exponent, mx::Stream stream) {
  check_input("powf", "x", x, stream);
  if (x.dtype() == mx::complex64) return mx::power(x, mx::array(exponent, x.dtype()), stream);
  return evaluate({Map::power, in_domain(exponent, x)}, x, at_least_float(x.dtype()), stream);
}

mx::array elu(const mx::array& x, double alpha, mx::Stream stream) {
  check_input("elu", "x", x, stream);
  if (x.dtype() == mx::complex64) fail("elu", "x is complex64, for which this op is not defined.");
  return evaluate({Map::elu, in_domain(alpha, x)}, x, at_least_float(x.dtype()), stream);
}

}  // namespace ax
