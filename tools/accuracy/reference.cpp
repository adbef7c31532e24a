// Measures float32 results against float64 references, fast enough to do it for every input: with
// glibc the loops call its vector math library. sweep.py builds and loads this file.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string_view>

#if defined(AX_LIBMVEC)
#define AX_VECTOR_FORM __attribute__((simd("notinbranch"), const))
extern "C" {
AX_VECTOR_FORM double acos(double), acosh(double), asin(double), asinh(double), atan(double),
    atanh(double), cosh(double), erf(double), exp(double), expm1(double), log(double),
    log10(double), log1p(double), log2(double), sinh(double), tan(double), tanh(double);
}
#endif

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kHalfRootPi = 0.5 / std::numbers::inv_sqrtpi;

// A select that the compiler cannot turn into a branch around a call, which would not vectorise.
inline double pick(bool condition, double a, double b) {
  const uint64_t mask = -static_cast<uint64_t>(condition);
  return std::bit_cast<double>((std::bit_cast<uint64_t>(a) & mask) |
                               (std::bit_cast<uint64_t>(b) & ~mask));
}

// Vector math is slow where it overflows or has no value, so such arguments are kept from it.
// exp(300) is as far out of float32's range as infinity is.
inline double bounded(double x) { return pick(fabs(x) > 300, copysign(300.0, x), x); }

// f(x) in its domain, else `otherwise`.
template <class F>
inline double inside(bool domain, double x, F f, double otherwise = kNan) {
  return pick(domain, f(pick(domain, x, 0.5)), otherwise);
}

#define AX_OF(expression) [=](double x) { return expression; }

inline double pole(bool at_pole, double sign) { return at_pole ? sign * kInfinity : kNan; }

template <class F>
inline double logarithm(double x, F f) {
  return inside(x > 0, x, f, pole(x == 0, -1));
}

// Two Halley steps from Winitzki's approximation: at least 9 digits for any float32.
inline double erfinv_inside(double x) {
  constexpr double kShape = 0.147;
  const double a = fabs(x);
  const double w = -log1p(-a * a);
  const double b = 2 * std::numbers::inv_pi / kShape - w / 2;
  const auto refine = [a](double y) {
    const double newton = (erf(y) - a) * kHalfRootPi * exp(y * y);
    return y - newton / (1 + y * newton);
  };
  return copysign(refine(refine(sqrt(w / kShape / (sqrt(b * b + w / kShape) + b)))), x);
}

inline double square(double x) { return x * x; }
inline double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : fabs(x); }

// Through tan, which alone stays in vector code for huge angles. Nothing cancels.
inline double sine(double x) {
  const double t = tan(x / 2);
  return 2 * t / (1 + t * t);
}

inline double cosine(double x) { return pick(x == 0, 1, sine(x) / tan(x)); }

// C's pow for finite p other than 0. The exponent is below 300, so it is right to 13 digits.
inline double power(double x, double p) {
  const double y = exp(bounded(p * inside(x != 0, fabs(x), AX_OF(log(x)), -kInfinity)));
  const bool whole = p == rint(p);
  const bool odd = whole && (p / 2 != rint(p / 2));
  return pick(odd, copysign(y, x), pick(whole, y, pick(x < 0, pick(x > -kInfinity, kNan, y), y)));
}

// X(name, value, derivative), of x and the parameter p.
#define AX_REFERENCES(X)                                                                       \
  X(abs, fabs(x), sign(x))                                                                     \
  X(arccos, inside(fabs(x) <= 1, x, AX_OF(acos(x))), -1 / sqrt(1 - x * x))                     \
  X(arccosh, inside(x >= 1, x - 1, AX_OF(acosh(x + 1))), x < 1 ? kNan : 1 / sqrt(x * x - 1))   \
  X(arcsin, inside(fabs(x) <= 1, x, AX_OF(asin(x))), 1 / sqrt(1 - x * x))                      \
  X(arcsinh, asinh(x), 1 / sqrt(x * x + 1))                                                    \
  X(arctan, atan(x), 1 / (1 + x * x))                                                          \
  X(arctanh, inside(fabs(x) < 1, x, AX_OF(atanh(x)), pole(fabs(x) == 1, x)),                   \
    fabs(x) > 1 ? kNan : 1 / (1 - x * x))                                                      \
  X(ceil, ceil(x), 0)                                                                          \
  X(cos, cosine(x), -sine(x))                                                                  \
  X(cosh, cosh(bounded(x)), sinh(bounded(x)))                                                  \
  X(elu, inside(x <= 0, x, AX_OF(p * expm1(bounded(x))), x),                                   \
    inside(!(x > 0), x, AX_OF(p * exp(bounded(x))), 1))                                        \
  X(erf, erf(x), exp(bounded(-x* x)) / kHalfRootPi)                                            \
  X(erfinv, inside(fabs(x) < 1, x, AX_OF(erfinv_inside(x)), pole(fabs(x) == 1, x)),            \
    inside(fabs(x) < 1, x, AX_OF(kHalfRootPi * exp(square(erfinv_inside(x))))))                \
  X(exp, exp(bounded(x)), exp(bounded(x)))                                                     \
  X(expm1, expm1(bounded(x)), exp(bounded(x)))                                                 \
  X(floor, floor(x), 0)                                                                        \
  X(log, logarithm(x, AX_OF(log(x))), x < 0 ? kNan : 1 / x)                                    \
  X(log10, logarithm(x, AX_OF(log10(x))), x < 0 ? kNan : std::numbers::log10e / x)             \
  X(log1p, inside(x > -1, x, AX_OF(log1p(x)), pole(x == -1, -1)), x < -1 ? kNan : 1 / (1 + x)) \
  X(log2, logarithm(x, AX_OF(log2(x))), x < 0 ? kNan : std::numbers::log2e / x)                \
  X(negative, -x, -1)                                                                          \
  X(powf, power(x, p), p* power(x, p - 1))                                                     \
  X(round, rint(x), 0)                                                                         \
  X(rsqrt, 1 / sqrt(x), -0.5 / (x * sqrt(x)))                                                  \
  X(sigmoid, 1 / (1 + exp(bounded(-x))), 0.25 / square(cosh(bounded(x / 2))))                  \
  X(sign, sign(x), 0)                                                                          \
  X(sin, sine(x), cosine(x))                                                                   \
  X(sinh, sinh(bounded(x)), cosh(bounded(x)))                                                  \
  X(sqrt, sqrt(x), 0.5 / sqrt(x))                                                              \
  X(square, x* x, 2 * x)                                                                       \
  X(tan, tan(x), 1 + square(tan(x)))                                                           \
  X(tanh, tanh(x), 1 / square(cosh(bounded(x))))

using Reference = void (*)(const float* inputs, double p, double* results, int n);

#define AX_LOOP(expression)                                                  \
  [](const float* inputs, [[maybe_unused]] double p, double* results, int n) \
      __attribute__((flatten)) {                                             \
        for (int i = 0; i < n; ++i) {                                        \
          [[maybe_unused]] const double x = inputs[i];                       \
          results[i] = expression;                                           \
        }                                                                    \
      }

Reference find_reference(std::string_view wanted, bool derivative) {
#define AX_MATCH(name, value, slope) \
  if (wanted == #name) return derivative ? Reference{AX_LOOP(slope)} : Reference{AX_LOOP(value)};
  AX_REFERENCES(AX_MATCH)
  return nullptr;
}

// How results are judged. Mirrored in sweep.py.
struct Rules {
  double epsilon;
  double smallest_normal;
  double overflow;    // the power of 2 that infinity stands in for
  bool normal_only;   // whether to skip true values that are not normal numbers
  bool signed_zeros;  // whether the sign of a zero counts
};

// In units of the last place of the true value. A wrong NaN or zero is infinitely far off.
inline double ulp_error(double got, double truth, Rules rules) {
  constexpr auto kExponentBits = std::bit_cast<uint64_t>(kInfinity);
  const auto finite = [rules](double x) {
    return std::min(std::max(x, -rules.overflow), rules.overflow);
  };
  const double size = std::min(std::max(fabs(truth), rules.smallest_normal), rules.overflow / 2);
  const double unit =
      std::bit_cast<double>(std::bit_cast<uint64_t>(size) & kExponentBits) * rules.epsilon;
  double error = fabs(finite(got) - finite(truth)) / unit;
  error = error == error ? error : kInfinity;
  const bool opposite = std::bit_cast<int64_t>(got) == std::bit_cast<int64_t>(-truth);
  error = rules.signed_zeros && opposite && truth == 0 ? kInfinity : error;
  error = got != got && truth != truth ? 0 : error;
  const bool normal = (fabs(truth) >= rules.smallest_normal) & (fabs(truth) < rules.overflow);
  return rules.normal_only && !normal ? 0 : error;
}

}  // namespace

// The largest error of n results, and its index in `place`. Negative if the name is unknown.
extern "C" double worst_error(const char* name, bool derivative, double parameter, Rules rules,
                              const float* inputs, const float* results, int64_t n,
                              int64_t* place) {
  const Reference reference = find_reference(name, derivative);
  if (reference == nullptr) return -1;
  std::array<double, 1024> errors{};
  double worst = 0;
  *place = 0;
  for (int64_t start = 0; start < n; start += errors.size()) {
    const auto count = static_cast<int>(std::min<int64_t>(errors.size(), n - start));
    reference(inputs + start, parameter, errors.data(), count);
    int64_t worse = 0;
    for (int i = 0; i < count; ++i) {
      errors[i] = ulp_error(results[start + i], errors[i], rules);
      worse += errors[i] > worst ? 1 : 0;
    }
    if (worse == 0) continue;
    const double* largest = std::max_element(errors.data(), errors.data() + count);
    worst = *largest;
    *place = start + (largest - errors.data());
  }
  return worst;
}
