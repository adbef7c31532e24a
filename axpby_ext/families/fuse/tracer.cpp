// One call cannot show two things. A Python number beside a half array is rounded before it enters
// the graph; and a lazy array that depends on no argument may have been made before the call, when
// it must be taken as it is. A second call, in float32, shows both. A number that meets a half
// array even then, a captured one or a cast's result, takes a third call.
#include "families/fuse/tracer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/dtypes.h"
#include "core/internals/tracing.h"
#include "graph/nodes.h"

namespace ax {
namespace {

using internals::is_lazy;

// The nodes that a walk takes before it suspects that it has entered a captured array's graph,
// which may be a whole model's.
constexpr size_t kFirstBudget = 256;

// How many numbers a function may use in float32 alone before the two calls' numbers pair up again.
constexpr size_t kLookahead = 8;

thread_local KeptNumbers* kept_numbers = nullptr;

// A function that insists on its types is given those.
Traced call(const Decomposition& function, const Arrays& like, bool widen) {
  Arrays arguments;
  for (const mx::array& a : like) {
    const mx::Dtype dtype = widen && is_half(type_of(a)) ? mx::float32 : a.dtype();
    arguments.emplace_back(a.shape(), dtype, nullptr, Arrays{});
  }
  try {
    Arrays results = internals::call_as_transform(function, arguments);
    return {std::move(arguments), std::move(results)};
  } catch (const Refusal& refusal) {
    if (!widen) std::rethrow_exception(refusal.cause);
  }
  return call(function, like, false);
}

// Breadth first, without entering `stops`. Returns whether it has seen all within the budget.
bool explore(const Arrays& roots, const Ids& stops, size_t budget, Ids& seen) {
  std::vector<const Arrays*> queue = {&roots};
  for (size_t next = 0; next < queue.size(); ++next) {
    if (next > budget) return false;
    for (const mx::array& a : *queue[next]) {
      if (is_lazy(a) && !stops.contains(a.id()) && seen.insert(a.id()).second)
        queue.push_back(&a.inputs());
    }
  }
  return true;
}

// The lazy arrays that both calls reach.
Ids captured_by(const Traced& first, const Traced& second) {
  Ids captured;
  for (size_t budget = kFirstBudget;; budget *= 2) {
    Ids ours;
    Ids theirs;
    const bool ours_done = explore(first.results, captured, budget, ours);
    const bool theirs_done = explore(second.results, captured, budget, theirs);
    std::erase_if(ours, [&](uintptr_t id) { return !theirs.contains(id); });
    captured.merge(ours);
    if (ours_done && theirs_done) return captured;
  }
}

// Returns false if there are more than `budget` nodes.
bool find_nodes(Traced& traced, const Ids& captured, size_t budget = SIZE_MAX) {
  size_t met = 0;
  traced.nodes = graph::lazy_nodes(traced.results, [&](const mx::array& a) {
    return !captured.contains(a.id()) && ++met <= budget;
  });
  traced.dependent.clear();
  for (const mx::array& a : traced.arguments) traced.dependent.insert(a.id());
  const auto depends = [&](const mx::array& a) { return traced.dependent.contains(a.id()); };
  for (const mx::array& node : traced.nodes) {
    if (std::ranges::none_of(node.inputs(), depends)) continue;
    traced.dependent.insert(node.id());
    for (const mx::array& sibling : node.siblings()) traced.dependent.insert(sibling.id());
  }
  return met <= budget;
}

// Wherever a broadcast was made, looking through it changes nothing, unless a transform watches it.
bool is_self_contained(const Traced& traced) {
  return std::ranges::all_of(traced.nodes, [&](const mx::array& a) {
    return traced.dependent.contains(a.id()) ||
           (graph::kind_of(a) == graph::Kind::broadcast && !a.is_tracer());
  });
}

// In the order of their use.
Arrays numbers_in(const Traced& traced) {
  Arrays numbers;
  for (const mx::array& node : traced.nodes) {
    for (const mx::array& a : node.inputs()) {
      if (a.ndim() == 0 && is_inexact(a) && internals::known_value(a)) numbers.push_back(a);
    }
  }
  return numbers;
}

bool rounds_to(const mx::array& wide, const mx::array& narrow) {
  double x = internals::known_value(wide).value();
  const double y = internals::known_value(narrow).value();
  if (narrow.dtype() == mx::float16) x = static_cast<float>(mx::float16_t(static_cast<float>(x)));
  if (narrow.dtype() == mx::bfloat16) x = static_cast<float>(mx::bfloat16_t(static_cast<float>(x)));
  return x == y || (std::isnan(x) && std::isnan(y));
}

// A number that is another in float32, such as mx.finfo(x.dtype).max, stays as it is. Returns
// whether the second call has rounded a number too.
bool pair_numbers(Traced& traced, const Arrays& wide) {
  bool rounded_twice = false;
  auto next = wide.begin();
  for (const mx::array& number : numbers_in(traced)) {
    const auto end = next + std::min<ptrdiff_t>(kLookahead, wide.end() - next);
    const auto twin = std::find_if(next, end, [&](const auto& a) { return rounds_to(a, number); });
    if (twin == end) continue;
    if (is_half(type_of(number))) traced.unrounded.emplace(number.id(), *twin);
    rounded_twice = rounded_twice || (is_half(type_of(*twin)) && twin->id() != number.id());
    next = twin + 1;
  }
  return rounded_twice;
}

// Returns as pair_numbers does.
bool compare_calls(Traced& traced, Traced& wide) {
  const Ids captured = captured_by(traced, wide);
  find_nodes(traced, captured);
  find_nodes(wide, captured);
  return pair_numbers(traced, numbers_in(wide));
}

}  // namespace

KeptNumbers::KeptNumbers(std::unordered_map<uintptr_t, mx::array>& unrounded)
    : unrounded_(unrounded), outer_(std::exchange(kept_numbers, this)) {}

KeptNumbers::~KeptNumbers() { kept_numbers = outer_; }

bool KeptNumbers::are_wanted() { return kept_numbers != nullptr; }

mx::array KeptNumbers::round(double number, mx::Dtype dtype) {
  const mx::array rounded(static_cast<float>(number), dtype);
  // A fused function within this one is traced too, and may be the one that reads it.
  for (KeptNumbers* each = kept_numbers; each != nullptr; each = each->outer_) {
    each->rounded_.push_back(rounded);
    each->unrounded_.emplace(rounded.id(), mx::array(number, mx::float32));
  }
  return rounded;
}

Traced trace(const Decomposition& function, const Arrays& like) {
  Traced traced = call(function, like, false);
  const auto is_rounded = [](const mx::array& a) { return is_half(type_of(a)); };
  if (find_nodes(traced, {}, kFirstBudget) && is_self_contained(traced) &&
      std::ranges::none_of(numbers_in(traced), is_rounded)) {
    return traced;
  }
  Traced wide = call(function, like, true);
  if (!compare_calls(traced, wide)) return traced;
  std::unordered_map<uintptr_t, mx::array> unrounded;
  {
    const KeptNumbers keeping(unrounded);
    traced = call(function, like, false);
  }
  traced.unrounded = std::move(unrounded);
  compare_calls(traced, wide);
  return traced;
}

}  // namespace ax
