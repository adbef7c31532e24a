#include "families/arithmetic/formula.h"

#include <algorithm>
#include <bit>
#include <queue>
#include <span>

namespace ax {
namespace {

using Value = Formula::Value;

Value append(Formula& formula, const Formula::Node& node) {
  formula.nodes.push_back(node);
  return static_cast<Value>(formula.nodes.size()) - 1;
}

// In order. It costs what it finds, however large the formula is.
std::vector<Value> needed_for(const Formula& formula, const std::vector<Value>& results) {
  std::priority_queue<Value> waiting(results.begin(), results.end());
  std::vector<Value> needed;
  while (!waiting.empty()) {
    const Value value = waiting.top();
    waiting.pop();
    if (!needed.empty() && needed.back() == value) continue;
    needed.push_back(value);
    const Formula::Node& node = formula.nodes[value];
    for (int i = 0; i < node.arity; ++i) waiting.push(node.operands[i]);
  }
  std::ranges::reverse(needed);
  return needed;
}

}  // namespace

double Formula::Node::number() const { return std::bit_cast<double>(payload); }

Value Formula::input() {
  return append(*this, {.kind = Kind::input, .payload = static_cast<uint64_t>(inputs++)});
}

Value Formula::number(double x) {
  return append(*this, {.kind = Kind::number, .payload = std::bit_cast<uint64_t>(x)});
}

Value Formula::step(Map function, const std::vector<Value>& operands) {
  Node node = {Kind::step, function};
  for (const Value operand : operands) node.operands.at(node.arity++) = operand;
  return append(*this, node);
}

Value Formula::frozen(Value a) { return append(*this, {Kind::frozen, Map::count, 1, {a}}); }

Value Formula::like(Value a, Value lender) {
  return append(*this, {Kind::like, Map::count, 2, {a, lender}});
}

std::vector<Value> Formula::insert(const Formula& other, const std::vector<Value>& arguments) {
  std::vector<Value> copies;
  for (Node node : other.nodes) {
    for (Value& operand : std::span(node.operands).first(node.arity)) operand = copies[operand];
    copies.push_back(node.kind == Kind::input ? arguments[node.payload] : append(*this, node));
  }
  std::vector<Value> found = other.results;
  for (Value& value : found) value = copies[value];
  return found;
}

Value Formula::source_of(Value a) const {
  while (nodes[a].kind == Kind::frozen || nodes[a].kind == Kind::like) a = nodes[a].operands[0];
  return a;
}

std::optional<double> Formula::number_of(Value a) const {
  const Node& node = nodes[source_of(a)];
  return node.kind == Kind::number ? std::optional(node.number()) : std::nullopt;
}

std::optional<int> Formula::counted_axes() const {
  const auto found = std::ranges::find_if(nodes, is_stochastic, &Node::function);
  return found == nodes.end() ? std::nullopt : std::optional(static_cast<int>(found->payload));
}

std::vector<int> inputs_of(const Formula& formula, Value value) {
  std::vector<int> inputs;
  for (const Value needed : needed_for(formula, {value})) {
    const Formula::Node& node = formula.nodes[needed];
    if (node.kind == Formula::Kind::input) inputs.push_back(static_cast<int>(node.payload));
  }
  return inputs;
}

Excerpt::Excerpt(const Formula& whole, const std::vector<Value>& results) {
  const std::vector<Value> needed = needed_for(whole, results);
  const auto place_of = [&](Value value) {
    return static_cast<Value>(std::ranges::lower_bound(needed, value) - needed.begin());
  };
  formula.nodes.reserve(needed.size());
  for (const Value value : needed) {
    Formula::Node node = whole.nodes[value];
    for (Value& operand : std::span(node.operands).first(node.arity)) operand = place_of(operand);
    if (node.kind == Formula::Kind::input) {
      sources.push_back(static_cast<int>(node.payload));
      node.payload = formula.inputs++;
    }
    formula.nodes.push_back(node);
  }
  for (const Value value : results) formula.results.push_back(place_of(value));
}

}  // namespace ax
