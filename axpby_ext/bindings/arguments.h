// Turns Python arguments into an op's. Bindings take plain objects and convert them here, so that a
// wrong one gets a message that names the op and the argument.
#pragma once

#include <nanobind/nanobind.h>

#include "core/checks.h"
#include "core/operand.h"

namespace nb = nanobind;

namespace ax::bindings {

// str(value), for a message. Unlike nanobind's c_str, it takes a lone surrogate too.
std::string text_of(nb::handle value);

class Arguments {
 public:
  Arguments(const char* op, nb::handle stream);

  [[nodiscard]] const char* op() const { return op_; }
  [[nodiscard]] mx::Stream stream() const { return stream_; }

  // An array, or whatever mx.array makes one of.
  [[nodiscard]] mx::array array(const char* name, nb::handle value) const;

  // The same, or empty for None.
  [[nodiscard]] std::optional<mx::array> maybe_array(const char* name, nb::handle value) const;

  // A real number, or an array.
  [[nodiscard]] Operand operand(const char* name, nb::handle value) const;

  [[nodiscard]] double number(const char* name, nb::handle value) const;

  [[nodiscard]] int64_t integer(const char* name, nb::handle value) const;

  [[nodiscard]] bool flag(const char* name, nb::handle value) const;

  // Empty for None.
  [[nodiscard]] std::optional<mx::Dtype> dtype(const char* name, nb::handle value) const;

  // Two operands and the type that MLX promotes them to. A Python scalar does not widen an array of
  // its own kind, and keeps its precision.
  struct Pair {
    mx::array first;
    mx::array second;
    mx::Dtype dtype;
  };
  [[nodiscard]] Pair pair(const char* first_name, nb::handle first, const char* second_name,
                          nb::handle second) const;

  [[noreturn]] void wrong_type(const char* name, const char* expected, nb::handle value) const;

 private:
  [[nodiscard]] mx::Stream to_stream(nb::handle value) const;

  const char* op_;
  mx::Stream stream_;
};

// An argument that reaches the binding whatever it is, None included.
inline auto arg(const char* name) { return nb::arg(name).none(); }

// A signature for stubs and help(), with the keyword that every op ends with.
std::string signature(const std::string& name, const std::string& parameters,
                      const std::string& result = "array");

}  // namespace ax::bindings
