// Conversions between the types in memory and the types that functions compute in.
#include "runtime/cpu/loops.h"

#include "runtime/cpu/elements.h"
// Its overloads must precede the functions.
#include "math/integer.h"

namespace ax::cpu {

// Rounds to odd, so that rounding again to a half type gives what rounding once would.
AX_FN Floats load_floats_to_narrow(const double* from) {
  Floats x{};
  for (int i = 0; i < kLanes; ++i) {
    const auto nearest = static_cast<float>(from[i]);
    const bool grew = __builtin_fabs(nearest) > __builtin_fabs(from[i]);
    x[i] = math::from_bits((math::to_bits(nearest) - grew) | (nearest != from[i]));
  }
  return x;
}

template <class To, class From>
AX_FN To convert_one(From x) {
  if constexpr (std::is_same_v<From, Complex<float>>) {
    return convert_one<To>(x.re);
  } else if constexpr (std::is_floating_point_v<From> && is_one_of<To, uint8_t, uint32_t>) {
    return math::integer::saturate(x, static_cast<To>(-1));
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
  }
}

template <class From, class To>
static void convert(const void* source, void* target, int64_t n) {
  const auto* __restrict from = static_cast<const From*>(source);
  auto* __restrict to = static_cast<To*>(target);
  if constexpr (std::is_integral_v<To> ||
                (std::is_integral_v<From> && std::is_same_v<To, double>)) {
    for (int64_t i = 0; i < n; ++i) to[i] = convert_one<To>(from[i]);
  } else {
    for (int64_t i = 0; i < n; i += kLanes) {
      prefetch_ahead(from + i);
      if constexpr (std::is_same_v<From, double> && is_one_of<To, Float16, BFloat16>) {
        store_floats(to + i, load_floats_to_narrow(from + i));
      } else {
        store_floats(to + i, load_floats(from + i));
      }
    }
  }
}

// Into the types that functions compute in, and out of them into those of results.
template <class From, class To>
consteval bool is_needed() {
  if (std::is_same_v<From, Complex<float>>) return is_one_of<To, float, bool>;
  if (is_one_of<To, float, double, Complex<float>>) return true;
  if (is_one_of<From, int64_t, uint64_t>) return std::is_integral_v<To>;
  if (std::is_integral_v<From>) return is_one_of<To, int64_t, uint64_t, bool>;
  return std::is_floating_point_v<From> &&
         is_one_of<To, Float16, BFloat16, bool, uint8_t, uint32_t, int64_t>;
}

static Converter find_converter(Type from, Type to) {
  return visit(from, [to]<class From>(From) {
    return visit(to, []<class To>(To) -> Converter {
      if constexpr (is_needed<From, To>() && !std::is_same_v<From, To>) {
        return convert<From, To>;
      } else {
        return nullptr;
      }
    });
  });
}

AX_DEFINE_LOOPS(FindConverter, converters) = find_converter;

}  // namespace ax::cpu
