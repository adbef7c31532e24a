// What ops ask about a dtype.
#pragma once

#include "core/dims.h"

namespace ax {

// Whether it is a float or complex type, and so takes gradients.
inline bool is_inexact(mx::Dtype dtype) { return !is_integer(type_of(dtype)); }
inline bool is_inexact(const mx::array& a) { return is_inexact(a.dtype()); }

inline bool is_complex(const mx::array& a) { return a.dtype() == mx::complex64; }

// The type that a result of this type is computed in: float32, float64 or complex64.
inline Type float_domain(mx::Dtype dtype) {
  return dtype == mx::float64 || dtype == mx::complex64 ? type_of(dtype) : Type::f32;
}

// The same if this operand takes part: float64 makes a real result's domain float64.
inline Type float_domain(mx::Dtype dtype, const mx::array& operand) {
  return operand.dtype() == mx::float64 && dtype != mx::complex64 ? Type::f64 : float_domain(dtype);
}

// float32 for integers and bool, and otherwise the type itself.
inline mx::Dtype at_least_float(mx::Dtype dtype) { return is_inexact(dtype) ? dtype : mx::float32; }

}  // namespace ax
