// The checks that ops make when they are called. Every message starts with the op's name.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "core/dims.h"
#include "mlx/utils.h"

namespace ax {

// Python's TypeError. std::invalid_argument is its ValueError, and std::out_of_range its
// IndexError.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// As Python writes it.
std::string describe(const mx::Shape& shape);

template <class Error = std::invalid_argument, class... Parts>
[[noreturn]] void fail(const char* op, const Parts&... parts) {
  std::ostringstream message;
  ((message << '[' << op << "] ") << ... << parts);
  throw Error(message.str());
}

// Refuses float64 on a GPU.
void check_dtype(const char* op, const char* argument, mx::Dtype dtype, mx::Stream stream);

// Refuses more than kMaxDims axes longer than 1.
void check_rank(const char* op, const char* argument, const mx::Shape& shape);

// Both of the above.
void check_input(const char* op, const char* argument, const mx::array& a, mx::Stream stream);

// An axis counted from the start. One that is out of range is an IndexError.
int check_axis(const char* op, int64_t axis, size_t dimensions);

// The shape that two arguments broadcast to.
mx::Shape check_broadcast(const char* op, const char* first, const mx::Shape& a, const char* second,
                          const mx::Shape& b);

// For output_shapes, where the inputs have no names: the shape that they all broadcast to.
mx::Shape check_broadcast(const char* op, std::span<const mx::array> inputs);

}  // namespace ax
