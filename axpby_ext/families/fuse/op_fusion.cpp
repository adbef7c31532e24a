#include "families/fuse/op_fusion.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/checks.h"
#include "families/fuse/primitive_reduce.h"
#include "families/reduce/op_shapes.h"
#include "mlx/ops.h"

namespace ax {
namespace {

template <class T, class Place>
std::vector<T> at_places(const std::vector<T>& all, const std::vector<Place>& places) {
  std::vector<T> some;
  some.reserve(places.size());
  for (const Place place : places) some.push_back(all[place]);
  return some;
}

}  // namespace

using Value = Formula::Value;

bool Fusion::has_fixed_shapes() const {
  // One array that is no constant tells for all.
  const auto traced = std::ranges::find_if_not(arrays_, internals::is_constant);
  return traced == arrays_.end() || has_fixed_shape(*traced, s_);
}

Value Fusion::add(const mx::array& a) {
  arrays_.push_back(a);
  return formula_.input();
}

const mx::array* Fusion::array_of(Value value) const {
  const Formula::Node& node = formula_.nodes[value];
  return node.kind == Formula::Kind::input ? &arrays_[node.payload] : nullptr;
}

Arrays Fusion::pick(const std::vector<int>& sources) const { return at_places(arrays_, sources); }

Value Fusion::with_shape(Value value, const mx::Shape& shape) {
  const Arrays inputs = pick(inputs_of(formula_, value));
  if (!inputs.empty() && check_broadcast("fuse", inputs) == shape) return value;
  return formula_.like(value, add(mx::broadcast_to(mx::array(false), shape, s_)));
}

Value Fusion::like_inputs(Value value, size_t count) {
  for (Value node = 0; count > 0; ++node) {
    if (formula_.nodes[node].kind != Formula::Kind::input) continue;
    value = formula_.like(value, node);
    --count;
  }
  return value;
}

mx::array Fusion::shape_of(Value value) const {
  mx::array view(false);
  for (const mx::array& input : pick(inputs_of(formula_, value)))
    view = broadcast_like(view, input, s_);
  return view;
}

Fusion::Call Fusion::call_for(const std::vector<Value>& values,
                              std::vector<mx::Dtype> dtypes) const {
  Excerpt excerpt(formula_, values);
  return {std::make_shared<Fused>(s_, std::move(excerpt.formula), std::move(dtypes), domain_),
          std::move(excerpt.sources)};
}

// Where shapes may change, only values of the same inputs are sure to keep the same shape.
std::vector<Fusion::Places> Fusion::groups_of(const std::vector<Value>& values,
                                              const std::vector<mx::Dtype>& dtypes,
                                              const Places& places) const {
  if (places.size() == 1) return {places};
  const bool fixed = has_fixed_shapes();
  std::vector<Places> groups;
  std::map<std::vector<int>, size_t> open;
  for (const size_t place : places) {
    std::vector<int> key = inputs_of(formula_, values[place]);
    if (fixed) {
      const mx::Shape shape = check_broadcast("fuse", pick(key));
      key.assign(shape.begin(), shape.end());
    }
    key.push_back(is_inexact(dtypes[place]) ? 1 : 0);
    const auto [entry, is_new] = open.try_emplace(key, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(place);
    if (groups[entry->second].size() == kMaxOutputs) open.erase(entry);
  }
  return groups;
}

Arrays Fusion::compute(const std::vector<Value>& values,
                       const std::vector<mx::Dtype>& dtypes) const {
  std::vector<std::optional<mx::array>> found(values.size());
  Places missing;
  for (size_t i = 0; i < values.size(); ++i) {
    const mx::array* input = array_of(values[i]);
    if (input != nullptr && input->dtype() == dtypes[i]) {
      found[i] = *input;
    } else {
      missing.push_back(i);
    }
  }
  for (const Places& group : groups_of(values, dtypes, missing)) {
    const auto [primitive, sources] = call_for(at_places(values, group), at_places(dtypes, group));
    Arrays outputs = primitive->apply(pick(sources));
    for (size_t k = 0; k < group.size(); ++k) found[group[k]] = std::move(outputs[k]);
  }
  Arrays results;
  for (std::optional<mx::array>& each : found) results.push_back(std::move(each).value());
  return results;
}

std::optional<Fusion::Call> Fusion::one_call(const std::vector<Value>& values,
                                             const std::vector<mx::Dtype>& dtypes) const {
  Places all(values.size());
  std::iota(all.begin(), all.end(), 0);
  if (groups_of(values, dtypes, all).size() != 1) return {};
  return call_for(values, dtypes);
}

Arrays Fusion::reduce(Value terms, bool truths, const ReduceSpec& how) const {
  const mx::array* input = array_of(terms);
  if (input != nullptr && (truths || is_inexact(*input))) return how({*input}, s_);
  const auto [primitive, sources] = call_for({terms}, {truths ? mx::bool_ : dtype_of(domain_)});
  if (!FusedReduce::takes(*primitive)) return how(primitive->apply(pick(sources)), s_);
  return std::make_shared<FusedReduce>(primitive, truths, how)->apply(pick(sources));
}

mx::array Fusion::sum_like(Value terms, const mx::array& x, const mx::Shape& shape) const {
  if (!has_fixed_shapes()) return ax::sum_like(compute({terms}, {dtype_of(domain_)})[0], x, s_);
  const ReduceSpec how{Reduction::sum, summed_axes(shape, x), true, x.dtype()};
  return drop_axes(reduce(terms, false, how)[0], last_axes(shape.size() - x.ndim(), x.ndim()), s_);
}

}  // namespace ax
