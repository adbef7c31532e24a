// The gather along an axis, and its transpose. Each is the other's vjp.
#pragma once

#include <complex>
#include <optional>
#include <variant>

#include "core/primitive.h"

namespace ax {

// What becomes of an index that is out of range, once a negative one has been counted from the end.
enum class IndexMode : uint8_t { fill, clip, raise };

// A number, held exactly. Nothing stands for NaN, the lowest signed value, the highest unsigned or
// true.
using FillValue = std::variant<std::monostate, int64_t, uint64_t, double, std::complex<double>>;

// With no axis, `a` is indexed as if flattened.
mx::array take_along_axis(const mx::array& a, const mx::array& indices, std::optional<int64_t> axis,
                          IndexMode mode, const FillValue& fill_value, mx::Stream stream);

// The result has the shape and type of `a`. `values` broadcasts to the shape of the gather.
mx::array scatter_add_along_axis(const mx::array& a, const mx::array& indices,
                                 const mx::array& values, std::optional<int64_t> axis,
                                 IndexMode mode, mx::Stream stream);

// weight[indices], with the default fill value for an index out of range.
mx::array embedding(const mx::array& weight, const mx::array& indices, mx::Stream stream);

}  // namespace ax
