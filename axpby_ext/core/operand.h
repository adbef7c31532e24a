// Arguments that may be numbers.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <span>

#include "core/dtypes.h"
#include "core/internals/tracing.h"

namespace ax {

// An array of any type, or a number. A number is part of the primitive, and costs no buffer.
class Operand {
 public:
  Operand(mx::array array) : array_(std::move(array)) {}
  Operand(double number) : number_(number) {}

  // Null for a number.
  [[nodiscard]] const mx::array* array() const { return array_ ? &*array_ : nullptr; }
  [[nodiscard]] double number() const { return number_; }
  // The number, or the array's one value if that needs no evaluation.
  [[nodiscard]] std::optional<double> known_value() const {
    return array_ ? internals::known_value(*array_) : number_;
  }
  [[nodiscard]] bool is_complex() const { return array_ && ax::is_complex(*array_); }

 private:
  std::optional<mx::array> array_;
  double number_ = 0;
};

using Operands = std::vector<Operand>;

// 0 and -0 differ, as the results that they give do.
inline bool same_bits(std::span<const double> a, std::span<const double> b) {
  const auto bits = [](double x) { return std::bit_cast<uint64_t>(x); };
  return std::ranges::equal(a, b, {}, bits, bits);
}

}  // namespace ax
