#include "families/gather/checks.h"

#include <cmath>
#include <cstring>

#include "core/internals/arrays.h"
#include "core/internals/tracing.h"
#include "families/arithmetic/reductions.h"
#include "mlx/ops.h"

namespace ax {
namespace {

int64_t length_of(const mx::array& a, IndexedAxis along) {
  return along.flat ? static_cast<int64_t>(a.size()) : a.shape(along.axis);
}

template <class T>
bool is_in_range(T index, int64_t length) {
  return std::cmp_greater_equal(index, -length) && std::cmp_less(index, length);
}

template <class T>
void check_range_as(const char* op, const mx::array& indices, int64_t length, mx::Stream s) {
  const mx::Dtype wide = mx::TypeToDtype<T>();
  mx::array lowest = mx::astype(reduce(Reduction::min, indices, {}, s)[0], wide, s);
  mx::array highest = mx::astype(reduce(Reduction::max, indices, {}, s)[0], wide, s);
  if (!internals::try_eval({lowest, highest})) {
    fail(op,
         "indices are traced by mx.compile or mx.vmap, so mode=\"raise\" cannot evaluate them. ",
         "Use mode=\"fill\".");
  }
  if (is_in_range(lowest.item<T>(), length) && is_in_range(highest.item<T>(), length)) return;

  mx::array all = mx::contiguous(mx::astype(indices, wide, s), false, s);
  all.eval();
  int64_t rest = 0;
  while (is_in_range(internals::value_at<T>(all, rest), length)) ++rest;
  const T bad = internals::value_at<T>(all, rest);
  mx::Shape place = all.shape();
  for (size_t axis = place.size(); axis-- > 0; rest /= all.shape()[axis]) {
    place[axis] = static_cast<int>(rest % place[axis]);
  }
  fail<std::out_of_range>(op, "indices has ", bad, " at ", describe(place),
                          ", which is out of bounds for an axis of size ", length, ".");
}

uint64_t bits_of(mx::array scalar) {
  uint64_t bits = 0;
  std::memcpy(&bits, scalar.data<std::byte>(), scalar.itemsize());
  return bits;
}

uint64_t integer_bits(const char* op, const FillValue& value, mx::Dtype dtype) {
  const bool is_signed = is_signed_integer(type_of(dtype));
  const int digits = dtype == mx::bool_ ? 1 : 8 * dtype.size() - (is_signed ? 1 : 0);
  const uint64_t highest = UINT64_MAX >> (64 - digits);
  const int64_t lowest = is_signed ? -static_cast<int64_t>(highest) - 1 : 0;
  if (std::holds_alternative<std::monostate>(value)) return is_signed ? lowest : highest;
  if (const auto* n = std::get_if<uint64_t>(&value); n != nullptr && *n <= highest) return *n;
  if (const auto* n = std::get_if<int64_t>(&value)) {
    if (*n >= lowest && std::cmp_less_equal(*n, highest)) return *n;
  }
  if (const auto* x = std::get_if<double>(&value); x != nullptr && *x == std::trunc(*x)) {
    if (*x >= static_cast<double>(lowest) && *x < std::ldexp(1.0, digits)) {
      return *x < 0 ? static_cast<int64_t>(*x) : static_cast<uint64_t>(*x);
    }
  }
  std::ostringstream given;
  std::visit(
      [&]<class T>(T x) {
        if constexpr (!std::is_same_v<T, std::monostate>) given << x;
      },
      value);
  fail(op, "fill_value ", given.str(), " is not a value of ", dtype, ", the dtype of a.");
}

}  // namespace

IndexedAxis check_indexing(const char* op, const mx::array& a, const mx::array& indices,
                           std::optional<int64_t> axis, IndexMode mode, mx::Stream stream) {
  check_input(op, "a", a, stream);
  if (!mx::issubdtype(indices.dtype(), mx::integer)) {
    fail<TypeError>(op, "indices must be integers, got ", indices.dtype(), ".");
  }
  const size_t rank = axis ? a.ndim() : 1;
  const IndexedAxis along{check_axis(op, axis.value_or(0), rank), !axis, mode == IndexMode::clip};
  if (indices.ndim() != rank) {
    fail(op, "indices must have ", axis ? "as many dimensions as a, " : "1 dimension for axis=None",
         axis ? std::to_string(rank) : "", ", got shape ", describe(indices.shape()), ".");
  }
  pick_shape(op, a.shape(), indices.shape(), along);
  return along;
}

mx::Shape pick_shape(const char* op, const mx::Shape& table, const mx::Shape& indices,
                     IndexedAxis along) {
  mx::Shape shape = indices;
  for (int axis = 0; axis < static_cast<int>(shape.size()); ++axis) {
    if (axis == along.axis || table[axis] == 1) continue;
    if (shape[axis] != 1 && shape[axis] != table[axis]) {
      fail(op, "a of shape ", describe(table), " and indices of shape ", describe(indices),
           " cannot be broadcast together on axis ", axis, ".");
    }
    shape[axis] = table[axis];
  }
  check_rank(op, "indices", shape);
  const auto lane_end = along.flat ? table.end() : table.begin() + along.axis + 1;
  if (along.clip && std::count(table.begin() + along.axis, lane_end, 0) != 0 &&
      std::ranges::count(shape, 0) == 0) {
    fail(op, "a of shape ", describe(table), " has no element for mode=\"clip\" to choose.");
  }
  return shape;
}

void check_values_shape(const char* op, const mx::Shape& values, const mx::Shape& picks) {
  const auto stretches = [](int from, int to) { return from == 1 || from == to; };
  if (values.size() > picks.size() ||
      !std::equal(values.begin(), values.end(), picks.end() - values.size(), stretches)) {
    fail(op, "values of shape ", describe(values), " cannot be broadcast to ", describe(picks),
         ", the shape that the indices pick from a.");
  }
}

void check_range(const char* op, const mx::array& a, const mx::array& indices, IndexedAxis along,
                 mx::Stream stream) {
  if (indices.size() == 0) return;
  const auto check =
      indices.dtype() == mx::uint64 ? check_range_as<uint64_t> : check_range_as<int64_t>;
  check(op, indices, length_of(a, along), stream);
}

uint64_t fill_bits(const char* op, const FillValue& value, mx::Dtype dtype) {
  if (std::holds_alternative<std::complex<double>>(value) && dtype != mx::complex64) {
    fail<TypeError>(op, "fill_value must be real for a of dtype ", dtype,
                    ", got a complex number.");
  }
  if (is_integer(type_of(dtype))) return integer_bits(op, value, dtype);
  const auto z = std::visit(
      []<class T>(T x) -> std::complex<double> {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return NAN;
        } else {
          return x;
        }
      },
      value);
  if (dtype != mx::complex64) return bits_of(mx::array(z.real(), dtype));
  return bits_of(mx::array(std::complex<float>(z)));
}

}  // namespace ax
