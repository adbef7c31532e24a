#include "families/fuse/gradient.h"

#include <algorithm>

#include "families/fuse/gradient_rules.h"

namespace ax {
namespace {

using Value = Formula::Value;
using Maybe = std::optional<Value>;

// A cotangent that counts only where `taken` is not 0. Elsewhere it is that of a branch which was
// not taken, and may be anything. A 0 put in at the start of the branch would not do, since it may
// meet an infinite slope; so it goes in where the branch joins other values.
struct Cotangent {
  Value value;
  Maybe taken;
};

Value settled(Rules& rules, const Cotangent& g) {
  return g.taken ? rules.step(Map::select, {*g.taken, g.value, rules.constant(0)}) : g.value;
}

Maybe both(Rules& rules, Maybe a, Maybe b) {
  if (!a || !b) return a ? a : b;
  return rules.step(Map::select, {*a, *b, rules.constant(0)});
}

Cotangent sum(Rules& rules, const Cotangent& a, const Cotangent& b) {
  if (a.taken == b.taken) return {rules.step(Map::add, {a.value, b.value}), a.taken};
  const Value value = rules.step(Map::add, {settled(rules, a), settled(rules, b)});
  if (!a.taken || !b.taken) return {value, {}};
  return {value, rules.step(Map::select, {*a.taken, *a.taken, *b.taken})};
}

}  // namespace

Derivatives add_cotangents(Formula& formula, int inputs, const Derivatives& of_results,
                           Type domain) {
  Rules rules(formula, domain);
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
  Rules rules(formula, domain);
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
      total = total ? rules.step(Map::add, {*total, term}) : term;
    }
  }
  Derivatives of_results;
  for (const Value result : formula.results) of_results.push_back(of_nodes[result]);
  return of_results;
}

}  // namespace ax
