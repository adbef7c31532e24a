#include "families/fuse/gradient_rules.h"

#include <bit>
#include <cfloat>

#include "families/map/gradient.h"

namespace ax {
namespace {

using Value = Formula::Value;

// A value that rules, and the formulas of math/op_table.h, can be written in.
struct Term {
  Rules* rules;
  Value value;

  operator Value() const { return value; }

  template <class... Others>
  Term then(Map function, const Others&... others) const {
    return {rules, rules->step(function, {value, operand(others)...})};
  }

  [[nodiscard]] Term with(double x) const { return {rules, rules->constant(x)}; }

  Term operator+(Term b) const { return then(Map::add, b); }
  Term operator-(Term b) const { return then(Map::subtract, b); }
  Term operator*(Term b) const { return then(Map::multiply, b); }
  Term operator/(Term b) const { return then(Map::divide, b); }
  Term operator-() const { return then(Map::negative); }
  friend Term operator*(double a, Term b) { return b.then(Map::multiply, a); }
  friend Term operator*(int a, Term b) { return b.then(Map::multiply, a); }

 private:
  static Value operand(Term x) { return x.value; }
  [[nodiscard]] Value operand(double x) const { return rules->constant(x); }
};

std::optional<Map> function_with_gradient(Map gradient) {
  for (uint32_t i = 0; i < static_cast<uint32_t>(Map::count); ++i) {
    if (gradient_map(Map{i}) == gradient) return Map{i};
  }
  return {};
}

std::optional<Value> along_arithmetic(Map function, Term a, Term b, Term result, bool first,
                                      Term t) {
  using enum Map;
  const Term own = first ? a : b;
  const Term other = first ? b : a;
  switch (function) {
    case identity:
    case round_to_float32:
    case round_to_bfloat16:
    case round_to_float16:
    case maximum:
    case minimum:
    case add: return t;
    case negative: return -t;
    case subtract: return first ? t : -t;
    case affine:
    case multiply: return t * other;
    case divide: return first ? t / b : -(t / b * result);
    case logaddexp: return t * (own - other).then(sigmoid);
    case arctan2: return t * (first ? b : -a) / (a * a + b * b);
    case remainder: return first ? t : -t * (a / b).then(floor);
    case array_power:
      return t * (first ? b.then(absorbing_product, a.then(array_power, b - b.with(1)))
                        : result.then(absorbing_product, a.then(log)));
    case absorbing_product:
      return t.then(absorbing_product, own.then(is_absorbed, other).then(select, 0.0, other));
    default: return {};
  }
}

}  // namespace

Value Rules::step(Map function, const std::vector<Value>& operands) {
  Formula::Node key = {Formula::Kind::step, function};
  std::ranges::copy(operands, key.operands.begin());
  const auto [entry, is_new] = made_.try_emplace(key);
  if (is_new) entry->second = formula_.step(function, operands);
  return entry->second;
}

Value Rules::constant(double x) {
  const auto [entry, is_new] =
      made_.try_emplace({.kind = Formula::Kind::number, .payload = std::bit_cast<uint64_t>(x)});
  if (is_new) entry->second = formula_.number(x);
  return entry->second;
}

std::optional<Value> Rules::along(Value node, int place, Value t) {
  const Formula::Node made = formula_.nodes[node];
  if (made.kind != Formula::Kind::step)
    return made.kind == Formula::Kind::like && place == 0 ? std::optional(t) : std::nullopt;
  const auto [a, b, c, d] = made.operands;
  if (made.function == Map::select) return place == 0 ? std::nullopt : std::optional(t);
  if (made.function == Map::affine && place == 2) return t;
  if (made.function == Map::axpby) return step(Map::multiply, {t, made.operands[place ^ 2]});
  if (is_stochastic(made.function)) return place == 0 ? std::optional(t) : std::nullopt;

  // A function of one array may have a parameter, which its gradient takes last.
  if (const std::optional<Map> gradient = gradient_map(made.function)) {
    if (place > 0) return {};
    return made.arity == 1 ? step(*gradient, {a, t}) : step(*gradient, {a, t, b});
  }
  if (const std::optional<Map> function = function_with_gradient(made.function)) {
    if (place == 1)
      return made.arity == 2 ? step(made.function, {a, t}) : step(made.function, {a, t, c});
    const std::optional<Value> second = place == 0 ? curvature(*function, made) : std::nullopt;
    if (!second) return {};
    return step(Map::multiply, {step(Map::multiply, {*second, t}), b});
  }
  return along_arithmetic(made.function, {this, a}, {this, b}, {this, node}, place == 0, {this, t});
}

// Ties go to the second operand, as in MLX.
std::optional<Value> Rules::branch(Value node, int place) {
  const auto [a, b, c, d] = formula_.nodes[node].operands;
  switch (formula_.nodes[node].function) {
    case Map::select: return place == 1 ? a : step(Map::logical_not, {a});
    case Map::maximum: return place == 0 ? step(Map::less, {b, a}) : step(Map::less_equal, {a, b});
    case Map::minimum: return place == 0 ? step(Map::less, {a, b}) : step(Map::less_equal, {b, a});
    default: return {};
  }
}

// The second derivative of `function`, at the argument of a step of its gradient.
std::optional<Value> Rules::curvature(Map function, const Formula::Node& node) {
  using enum Map;
  const Term input = {this, node.operands[0]};
  const Term parameter = {this, node.operands[2]};
  // As a factor the input is kept finite, so that it cannot turn a derivative of 0 into NaN.
  const double most = domain_ == Type::f64 ? DBL_MAX : FLT_MAX;
  const Term x = input.then(minimum, most).then(maximum, -most);
  const auto f = [&](Map map, std::optional<Term> of = {}) { return of.value_or(input).then(map); };
  const auto d = [&](Map map, auto g) { return input.then(gradient_map(map).value(), g); };
#define AX_CURVATURE_CASE(unused, name, formula, summary) \
  case name: return formula;
  switch (function) {
    AX_REAL_OPS(AX_CURVATURE_CASE, )
    AX_COMPLEX_OPS(AX_CURVATURE_CASE, )
    case square: return constant(2);
    case elu:
      return input.with(0)
          .then(less, input)
          .then(select, 0.0, input.then(elu_grad, 1.0, parameter));
    case power: {
      const Term less_one = {this, formula_.number(formula_.number_of(parameter).value() - 1)};
      return parameter.then(absorbing_product, input.then(power_grad, 1.0, less_one));
    }
    default: return {};
  }
}

}  // namespace ax
