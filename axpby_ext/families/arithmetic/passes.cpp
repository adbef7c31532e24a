#include "families/arithmetic/passes.h"

#include <algorithm>
#include <map>

namespace ax {
namespace {

using Value = Formula::Value;
using Kind = Formula::Kind;

std::span<const Value> operands_of(const Formula::Node& node) {
  return std::span(node.operands).first(node.arity);
}

// Only what has to be computed. Each result is a step, and with `copy_results` one of the last.
Formula plain(Formula formula, bool copy_results) {
  for (Formula::Node& node : formula.nodes) {
    for (Value& operand : std::span(node.operands).first(node.arity))
      operand = formula.source_of(operand);
  }
  for (Value& result : formula.results) {
    result = formula.source_of(result);
    if (copy_results || formula.nodes[result].kind != Kind::step)
      result = formula.step(Map::identity, {result});
  }
  Excerpt live(formula, formula.results);
  for (Formula::Node& node : live.formula.nodes) {
    if (node.kind == Kind::input) node.payload = live.sources[node.payload];
  }
  live.formula.inputs = formula.inputs;
  return std::move(live.formula);
}

std::vector<Value> values_of(const Formula& formula, Kind kind) {
  std::vector<Value> values;
  for (Value value = 0; value < std::ssize(formula.nodes); ++value) {
    if (formula.nodes[value].kind == kind) values.push_back(value);
  }
  return values;
}

bool fits(size_t inputs, size_t numbers, size_t steps) {
  return inputs <= kMaxInputs && numbers <= kMaxNumbers && steps <= kMaxSteps &&
         inputs + numbers + steps <= kMaxValues;
}

// Some consecutive steps, and what they take from outside.
struct Stretch {
  std::vector<Value> arrays{};
  std::vector<Value> numbers{};
  std::vector<Value> steps{};
  std::vector<Value> results{};
};

// `arrays` may have gaps, of -1.
Program spell(const Formula& formula, const Stretch& stretch) {
  std::vector<Value> order = stretch.arrays;
  order.insert(order.end(), stretch.numbers.begin(), stretch.numbers.end());
  order.insert(order.end(), stretch.steps.begin(), stretch.steps.end());
  const auto place_of = [&](Value value) {
    return static_cast<int>(std::ranges::find(order, value) - order.begin());
  };
  Program program{static_cast<int>(stretch.arrays.size())};
  for (const Value value : stretch.numbers) program.add_number(formula.nodes[value].number());
  for (const Value value : stretch.steps) {
    const Formula::Node& node = formula.nodes[value];
    std::array<int, kMaxOperands> operands{};
    operands.fill(place_of(node.operands[0]));  // so that it seems to read nothing else
    std::ranges::transform(operands_of(node), operands.begin(), place_of);
    program.add_step(node.function, operands);
    if (is_stochastic(node.function)) program.counted_axes = static_cast<int>(node.payload);
  }
  for (const Value value : stretch.results) program.add_result(place_of(value));
  return program;
}

std::optional<Pass> one_pass(const Formula& formula) {
  Stretch all = {std::vector(formula.inputs, -1), values_of(formula, Kind::number),
                 values_of(formula, Kind::step), formula.results};
  if (!fits(all.arrays.size(), all.numbers.size(), all.steps.size())) return {};
  for (const Value value : values_of(formula, Kind::input))
    all.arrays[formula.nodes[value].payload] = value;
  Pass pass = {spell(formula, all)};
  for (int i = 0; i < formula.inputs; ++i) pass.reads.push_back(i);
  return pass;
}

// Greedy: each pass is the longest stretch that fits, and leaves few enough values for later ones.
class Splitter {
 public:
  explicit Splitter(Formula formula)
      : f_(std::move(formula)), steps_(values_of(f_, Kind::step)), last_reader_(f_.nodes.size()) {
    for (const Value step : steps_) {
      for (const Value operand : operands_of(f_.nodes[step])) last_reader_[operand] = step;
    }
    for (const Value result : f_.results) last_reader_[result] = INT32_MAX;
  }

  std::vector<Pass> passes() {
    std::vector<Pass> all;
    std::map<Value, int> temporaries;
    for (size_t begin = 0; begin < steps_.size();) {
      const Stretch stretch = longest_from(begin);
      Pass& pass = all.emplace_back(Pass{spell(f_, stretch)});
      for (const Value value : stretch.arrays) {
        const Formula::Node& node = f_.nodes[value];
        pass.reads.push_back(node.kind == Kind::input ? static_cast<int>(node.payload)
                                                      : temporaries.at(value));
      }
      for (const Value value : stretch.results)
        temporaries.emplace(value, f_.inputs + std::ssize(temporaries));
      begin += stretch.steps.size();
    }
    return all;
  }

 private:
  [[nodiscard]] Stretch longest_from(size_t begin) const {
    Stretch growing;
    Stretch best;
    for (size_t end = begin + 1; end <= steps_.size(); ++end) {
      add(growing, steps_[end - 1]);
      if (!fits(growing.arrays.size(), growing.numbers.size(), growing.steps.size())) break;
      const bool amid_results = end < steps_.size() && end > steps_.size() - f_.results.size();
      if (growing.results.size() <= kMaxOutputs && !amid_results) best = growing;
    }
    return best;
  }

  void add(Stretch& stretch, Value step) const {
    stretch.steps.push_back(step);
    for (const Value operand : operands_of(f_.nodes[step])) {
      const Kind kind = f_.nodes[operand].kind;
      if (kind == Kind::step && operand >= stretch.steps[0]) continue;
      std::vector<Value>& taken = kind == Kind::number ? stretch.numbers : stretch.arrays;
      if (std::ranges::count(taken, operand) == 0) taken.push_back(operand);
    }
    std::erase_if(stretch.results, [&](Value value) { return last_reader_[value] == step; });
    stretch.results.push_back(step);
  }

  Formula f_;
  std::vector<Value> steps_;
  std::vector<Value> last_reader_;
};

}  // namespace

std::vector<Pass> plan_passes(const Formula& formula) {
  if (std::optional<Pass> pass = one_pass(plain(formula, false))) return {std::move(*pass)};
  return Splitter(plain(formula, true)).passes();
}

}  // namespace ax
