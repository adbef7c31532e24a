#include "families/arithmetic/derivatives.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <map>

namespace ax {
namespace {

using Value = Formula::Value;
using Maybe = std::optional<Value>;
using enum Map;

// Adds steps to a formula, each only once.
class Steps {
 public:
  explicit Steps(Formula& formula) : formula_(formula) {}

  Value step(Map function, const std::vector<Value>& operands) {
    Formula::Node key = {Formula::Kind::step, function};
    std::ranges::copy(operands, key.operands.begin());
    const auto [entry, is_new] = made_.try_emplace(key);
    if (is_new) entry->second = formula_.step(function, operands);
    return entry->second;
  }

  // For numbers that are part of a rule. The user's are not merged, or their values would decide
  // which kernel runs.
  Value constant(double x) {
    const auto [entry, is_new] =
        made_.try_emplace({.kind = Formula::Kind::number, .payload = std::bit_cast<uint64_t>(x)});
    if (is_new) entry->second = formula_.number(x);
    return entry->second;
  }

 protected:
  Formula& formula_;

 private:
  std::map<Formula::Node, Value> made_;
};

// A value that rules, and the second derivatives of math/op_table.h, can be written in.
struct Term {
  Steps* steps;
  Value value;

  operator Value() const { return value; }

  template <class... Others>
  Term then(Map function, const Others&... others) const {
    return {steps, steps->step(function, {value, operand(others)...})};
  }

  [[nodiscard]] Term with(double x) const { return {steps, steps->constant(x)}; }
  [[nodiscard]] Term conj_if(bool wanted) const { return wanted ? then(conj) : *this; }

  Term operator+(Term b) const { return then(add, b); }
  Term operator-(Term b) const { return then(subtract, b); }
  Term operator*(Term b) const { return then(multiply, b); }
  Term operator/(Term b) const { return then(divide, b); }
  Term operator-() const { return then(negative); }
  friend Term operator*(double a, Term b) { return b.then(multiply, a); }
  friend Term operator*(int a, Term b) { return b.then(multiply, a); }

 private:
  static Value operand(Term x) { return x.value; }
  [[nodiscard]] Value operand(double x) const { return steps->constant(x); }
};

// A function of one array x may have a kernel for its vjp: f_grad(x, g) = g * conj(f'(x)). If the
// function has a parameter, that kernel takes it last.
struct WithGradient {
  Map function;
  Map gradient;
};

#define AX_PAIR(unused, name, ...) WithGradient{name, name##_grad},
constexpr std::array kWithGradients = {AX_REAL_OPS(AX_PAIR, ) AX_COMPLEX_OPS(AX_PAIR, ) AX_PAIR(
    , abs) AX_PAIR(, elu) AX_PAIR(, square) AX_PAIR(, power) AX_PAIR(, moderate_power)};

// Null unless `map` is one of such a pair.
const WithGradient* pair_with(Map map) {
  const auto found = std::ranges::find_if(
      kWithGradients, [map](auto pair) { return pair.function == map || pair.gradient == map; });
  return found == kWithGradients.end() ? nullptr : &*found;
}

// Functions of two real arrays, a and b.
Maybe along_arithmetic(Map function, Term a, Term b, Term result, bool first, Term t) {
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
    case multiply: return t * other;
    case divide: return first ? t / b : -(t / b).then(absorbing_product, result);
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

class Rules : public Steps {
 public:
  Rules(Formula& formula, Type domain, bool reverse)
      : Steps(formula), domain_(domain), complex_(domain == Type::c64), reverse_(reverse) {}

  // In forward mode, a node's tangent when the operand at `place` has the tangent t. In reverse
  // mode, that operand's cotangent when the node's is t. For real numbers the two are the same.
  Maybe along(Value node, int place, Value moved) {
    const Formula::Node made = formula_.nodes[node];
    if (made.kind != Formula::Kind::step)
      return made.kind == Formula::Kind::like && place == 0 ? Maybe(moved) : Maybe();
    const Term t = {this, moved};
    const Term a = {this, made.operands[0]};
    const Term b = {this, made.operands[1]};
    if (is_stochastic(made.function)) return place == 0 ? Maybe(t) : Maybe();
    if (const WithGradient* pair = pair_with(made.function)) return along(*pair, made, place, t);
    switch (made.function) {
      case select: return place == 0 ? Maybe() : Maybe(t);
      case affine: return place == 2 ? t : scaled(t, place == 0 ? b : a);
      case axpby: return scaled(t, {this, made.operands[place ^ 2]});
      case conj: return t.then(conj);
      case conj_product:
        return place == 0 ? t.then(conj_product, b) : a.conj_if(reverse_).then(conj_product, t);
      default: return along_arithmetic(made.function, a, b, {this, node}, place == 0, t);
    }
  }

  // If a node takes one operand or another: where it takes this one, to which alone `along`
  // applies. Ties go to the second operand, as in MLX.
  Maybe branch(Value node, int place) {
    const auto [a, b, c, d] = formula_.nodes[node].operands;
    switch (formula_.nodes[node].function) {
      case select: return place == 1 ? a : step(logical_not, {a});
      case maximum: return place == 0 ? step(less, {b, a}) : step(less_equal, {a, b});
      case minimum: return place == 0 ? step(less, {a, b}) : step(less_equal, {b, a});
      default: return {};
    }
  }

 private:
  [[nodiscard]] Term scaled(Term t, Term factor) const {
    return formula_.number_of(factor) == 1.0 ? t : t * factor.conj_if(complex_ && reverse_);
  }

  // The complex functions' series have real coefficients, so f_grad(conj(x), t) is t * f'(x).
  Maybe along(WithGradient pair, const Formula::Node& node, int place, Term t) {
    const bool of_gradient = node.function == pair.gradient;
    const int arrays = of_gradient ? 2 : 1;
    const Term x = {this, node.operands[0]};
    const Term g = {this, node.operands[1]};
    const Term parameter = {this, node.operands[arrays]};
    const bool of_modulus = complex_ && pair.function == abs;
    if (place >= arrays) return {};
    if (of_gradient && place == 0) {
      if (of_modulus) return turning(x, g, t);
      const Maybe second = second_derivative(pair.function, x, parameter);
      return second ? Maybe(Term{this, *second} * t.conj_if(complex_) * g) : Maybe();
    }
    const bool transposed = complex_ && reverse_ == of_gradient;
    if (of_modulus && transposed) return outward(x, t);
    const Term at = x.conj_if(transposed);
    return node.arity > arrays ? at.then(pair.gradient, t, parameter) : at.then(pair.gradient, t);
  }

  // The real part of t along x / |x|.
  static Term outward(Term x, Term t) {
    return x.then(abs_grad, 1.0).then(conj_product, t).then(round_to_float32);
  }

  // g * x / |x| turns with the part of t that is across x.
  static Term turning(Term x, Term g, Term t) {
    const Term modulus = x.then(abs);
    return (t - x.then(abs_grad, outward(x, t))) * (g / modulus.then(select, modulus, HUGE_VAL));
  }

  // For a complex input, its conjugate.
  Maybe second_derivative(Map function, Term input, Term parameter) {
    // As a factor the input is kept finite, so that it cannot turn a derivative of 0 into NaN.
    const double most = domain_ == Type::f64 ? DBL_MAX : FLT_MAX;
    const Term x = input.then(minimum, most).then(maximum, -most);
    const auto f = [&](Map map, std::optional<Term> of = {}) {
      return of.value_or(input).conj_if(complex_).then(map);
    };
    const auto d = [&](Map map, auto g) { return input.then(pair_with(map)->gradient, g); };
#define AX_SECOND_DERIVATIVE(unused, name, formula, summary) \
  case name: return formula;
    switch (function) {
      AX_REAL_OPS(AX_SECOND_DERIVATIVE, )
      AX_COMPLEX_OPS(AX_SECOND_DERIVATIVE, )
      case square: return constant(2);
      case elu:
        return x.with(0).then(less, input).then(select, 0.0, input.then(elu_grad, 1.0, parameter));
      case moderate_power:
      case power: {
        const Term less_one = {this, formula_.number(formula_.number_of(parameter).value() - 1)};
        return parameter.then(absorbing_product, input.then(power_grad, 1.0, less_one));
      }
      default: return {};
    }
  }

  Type domain_;
  bool complex_;
  bool reverse_;
};

// A cotangent that counts only where `taken` is not 0. Elsewhere it is that of a branch which was
// not taken, and may be anything. A 0 put in at the start of the branch would not do, since it may
// meet an infinite slope; so it goes in where the branch joins other values.
struct Cotangent {
  Value value;
  Maybe taken;
};

Value settled(Rules& rules, const Cotangent& g) {
  return g.taken ? rules.step(select, {*g.taken, g.value, rules.constant(0)}) : g.value;
}

Maybe both(Rules& rules, Maybe a, Maybe b) {
  if (!a || !b) return a ? a : b;
  return rules.step(select, {*a, *b, rules.constant(0)});
}

Cotangent sum(Rules& rules, const Cotangent& a, const Cotangent& b) {
  if (a.taken == b.taken) return {rules.step(add, {a.value, b.value}), a.taken};
  const Value value = rules.step(add, {settled(rules, a), settled(rules, b)});
  if (!a.taken || !b.taken) return {value, {}};
  return {value, rules.step(select, {*a.taken, *a.taken, *b.taken})};
}

}  // namespace

Derivatives add_cotangents(Formula& formula, int inputs, const Derivatives& of_results,
                           Type domain) {
  Rules rules(formula, domain, true);
  std::vector<std::optional<Cotangent>> of_nodes(formula.nodes.size());
  const auto give = [&](Value node, const Cotangent& g) {
    std::optional<Cotangent>& so_far = of_nodes[node];
    so_far = so_far ? sum(rules, *so_far, g) : g;
  };
  for (size_t k = 0; k < of_results.size(); ++k) {
    if (const Maybe& g = of_results[k]) give(formula.results[k], {*g, {}});
  }
  Derivatives of_inputs(inputs);
  for (auto node = static_cast<Value>(of_nodes.size()); node-- > 0;) {
    const std::optional<Cotangent> g = of_nodes[node];
    if (!g) continue;
    const Formula::Node made = formula.nodes[node];
    if (made.kind == Formula::Kind::input) of_inputs.at(made.payload) = settled(rules, *g);
    for (int place = 0; place < made.arity; ++place) {
      if (const Maybe share = rules.along(node, place, g->value))
        give(made.operands[place], {*share, both(rules, g->taken, rules.branch(node, place))});
    }
  }
  return of_inputs;
}

Derivatives add_tangents(Formula& formula, const Derivatives& of_inputs, Type domain) {
  Rules rules(formula, domain, false);
  Derivatives of_nodes(formula.nodes.size());
  for (Value node = 0; node < std::ssize(of_nodes); ++node) {
    const Formula::Node made = formula.nodes[node];
    Maybe& total = of_nodes[node];
    if (made.kind == Formula::Kind::input && made.payload < of_inputs.size())
      total = of_inputs[made.payload];
    for (int place = 0; place < made.arity; ++place) {
      const Maybe& t = of_nodes[made.operands[place]];
      const Maybe share = t ? rules.along(node, place, *t) : std::nullopt;
      if (!share) continue;
      const Value term = settled(rules, {*share, rules.branch(node, place)});
      total = total ? rules.step(add, {*total, term}) : term;
    }
  }
  Derivatives of_results;
  for (const Value result : formula.results) of_results.push_back(of_nodes[result]);
  return of_results;
}

}  // namespace ax
