// What a fused function computes at each element: a program before it is fitted to kernels, and of
// any size.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <vector>

#include "math/maps.h"

namespace ax {

struct Formula {
  // A node's place. Operands come before what reads them.
  using Value = int;

  enum class Kind : uint8_t {
    input,
    number,
    step,
    frozen,  // its operand, with no derivative
    like,    // its first operand, broadcast to the shape of the second
  };

  struct Node {
    Kind kind;
    Map function = Map::count;
    int arity = 0;
    std::array<Value, kMaxOperands> operands{};
    uint64_t payload = 0;  // an input's place, a number's bits, or a stochastic step's axes

    [[nodiscard]] double number() const;
    // With `auto`, it would need that of std::array, which Xcode 15.0 lacks.
    std::strong_ordering operator<=>(const Node&) const = default;
  };

  std::vector<Node> nodes;
  int inputs = 0;
  std::vector<Value> results;

  Value input();
  Value number(double x);
  Value step(Map function, const std::vector<Value>& operands);
  Value frozen(Value a);
  Value like(Value a, Value lender);

  // Adds another formula on these inputs, and gives its results.
  std::vector<Value> insert(const Formula& other, const std::vector<Value>& arguments);

  // The input, number or step that has a value's elements.
  [[nodiscard]] Value source_of(Value a) const;

  [[nodiscard]] std::optional<double> number_of(Value a) const;

  // As in Program. All its stochastic steps have the same.
  [[nodiscard]] std::optional<int> counted_axes() const;

  bool operator==(const Formula&) const = default;
};

// The inputs that a value depends on, for its elements or for its shape; ascending.
std::vector<int> inputs_of(const Formula& formula, Formula::Value value);

// What some values of a formula depend on.
struct Excerpt {
  Excerpt(const Formula& whole, const std::vector<Formula::Value>& results);

  Formula formula;
  std::vector<int> sources;  // for each input, that of the whole; ascending
};

}  // namespace ax
