#include "families/arithmetic/unary.h"

#include <algorithm>
#include <cmath>

#include "core/checks.h"
#include "families/arithmetic/broadcast.h"
#include "families/arithmetic/derivatives.h"
#include "families/arithmetic/fusion.h"
#include "math/integer.h"
#include "math/power.h"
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

mx::array with_parameter(Map map, const mx::array& a, double parameter, mx::Dtype dtype,
                         mx::Stream s) {
  return apply_map(map, {a, parameter}, domain_for(map, a.dtype()), dtype, s);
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
  return apply_map(map, {a}, domain_for(map, a.dtype()), unary_dtype(map, a.dtype()), stream);
}

mx::array chain_rule(Map map, Mode mode, const mx::array& x, const mx::array& t, mx::Dtype dtype,
                     mx::Stream stream) {
  const Type domain = float_domain(mx::promote_types(x.dtype(), t.dtype()));
  Fusion fusion({}, {}, domain, stream);
  Formula& f = fusion.formula();
  f.results = {f.step(map, {fusion.add(x)})};
  const Derivatives given = {fusion.add(t)};
  const auto found = mode == Mode::forward ? add_tangents(f, given, domain)[0]
                                           : add_cotangents(f, 1, given, domain)[0];
  return found ? fusion.compute({*found}, {dtype})[0] : zeros_view(x, dtype, stream);
}

mx::array round(const mx::array& a, int64_t decimals, mx::Stream stream) {
  const bool whole = is_integer(type_of(a));
  if (decimals == 0 || (whole && decimals > 0)) return unary(Map::round, a, stream);
  check_input("round", "a", a, stream);
  const double digits = std::abs(static_cast<double>(decimals));
  if (whole) {
    const double counted = std::min<double>(digits, math::integer::kMaxDigits + 1);
    return with_parameter(Map::round_to_multiple, a, counted, a.dtype(), stream);
  }
  const Map map = decimals > 0 ? Map::round_to_fraction : Map::round_to_multiple;
  return with_parameter(map, a, std::pow(10.0, digits), a.dtype(), stream);
}

mx::array powf(const mx::array& x, double exponent, mx::Stream stream) {
  check_input("powf", "x", x, stream);
  if (x.dtype() == mx::complex64) return mx::power(x, mx::array(exponent, x.dtype()), stream);
  // The same bits, sooner.
  const bool moderate = math::is_moderate_exponent(static_cast<float>(exponent));
  return with_parameter(moderate ? Map::moderate_power : Map::power, x, in_domain(exponent, x),
                        at_least_float(x.dtype()), stream);
}

mx::array elu(const mx::array& x, double alpha, mx::Stream stream) {
  check_input("elu", "x", x, stream);
  if (x.dtype() == mx::complex64) fail("elu", "x is complex64, for which this op is not defined.");
  return with_parameter(Map::elu, x, in_domain(alpha, x), at_least_float(x.dtype()), stream);
}

mx::array round_stochastically(const mx::array& x, const mx::array& first, const mx::array& second,
                               mx::Dtype dtype, mx::Stream stream) {
  check_input("stochastic_round", "x", x, stream);
  Formula f;
  const Map map = dtype == mx::float16 ? Map::stochastic_float16 : Map::stochastic_bfloat16;
  f.results = {f.step(map, {f.input(), f.input(), f.input()})};
  f.nodes.back().payload = x.ndim();
  return apply_new<Fused>({x, first, second}, stream, std::move(f), std::vector{dtype}, Type::f32);
}

}  // namespace ax
