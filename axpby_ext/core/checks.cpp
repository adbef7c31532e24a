#include "core/checks.h"

#include <algorithm>

namespace ax {

std::string describe(const mx::Shape& shape) {
  std::string text = "(";
  for (size_t i = 0; i < shape.size(); ++i) text += (i > 0 ? ", " : "") + std::to_string(shape[i]);
  return text + (shape.size() == 1 ? ",)" : ")");
}

void check_dtype(const char* op, const char* argument, mx::Dtype dtype, mx::Stream stream) {
  if (dtype == mx::float64 && stream.device == mx::Device::gpu) {
    fail(op, argument,
         " is float64, which a GPU does not have. Use float32, or pass stream=mx.cpu.");
  }
}

void check_rank(const char* op, const char* argument, const mx::Shape& shape) {
  if (shape.size() <= kMaxDims) return;
  const auto long_axes = std::ranges::count_if(shape, [](int size) { return size > 1; });
  if (long_axes > kMaxDims) {
    fail(op, argument, " has ", long_axes, " axes longer than 1; the most is ", kMaxDims, ".");
  }
}

void check_input(const char* op, const char* argument, const mx::array& a, mx::Stream stream) {
  check_dtype(op, argument, a.dtype(), stream);
  check_rank(op, argument, a.shape());
}

int check_axis(const char* op, int64_t axis, size_t dimensions) {
  const auto rank = static_cast<int64_t>(dimensions);
  if (axis >= -rank && axis < rank) return static_cast<int>(axis < 0 ? axis + rank : axis);
  const std::string range =
      " It must be from " + std::to_string(-rank) + " to " + std::to_string(rank - 1) + ".";
  fail<std::out_of_range>(op, "axis ", axis, " is out of bounds for array with ", rank,
                          " dimensions.", rank > 0 ? range : "");
}

mx::Shape check_broadcast(const char* op, const char* first, const mx::Shape& a, const char* second,
                          const mx::Shape& b) {
  for (size_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
    const int m = a[a.size() - i];
    const int n = b[b.size() - i];
    if (m != n && m != 1 && n != 1) {
      fail(op, first, " of shape ", describe(a), " and ", second, " of shape ", describe(b),
           " cannot be broadcast together.");
    }
  }
  mx::Shape shape = mx::broadcast_shapes(a, b);
  check_rank(op, "the result", shape);
  return shape;
}

mx::Shape check_broadcast(const char* op, std::span<const mx::array> inputs) {
  mx::Shape shape = inputs[0].shape();
  for (const mx::array& input : inputs) {
    if (input.shape() != shape)
      shape = check_broadcast(op, "an input", shape, "another", input.shape());
  }
  check_rank(op, "the result", shape);
  return shape;
}

}  // namespace ax
