#include "graph/replay.h"

#include <algorithm>
#include <unordered_set>

#include "graph/nodes.h"

namespace ax {

Replay::Replay(const Decomposition& function, const Arrays& like) {
  for (const mx::array& a : like)
    placeholders_.emplace_back(a.shape(), a.dtype(), nullptr, Arrays{});
  outputs_ = function(placeholders_);
  nodes_ = graph::lazy_nodes(outputs_);
}

Arrays Replay::on(const Arrays& inputs) {
  std::unordered_set<uintptr_t> changed;
  const auto bind = [&](const Arrays& traced, const Arrays& copies) {
    for (size_t i = 0; i < traced.size(); ++i) {
      const auto [entry, is_new] = copies_.try_emplace(traced[i].id(), copies[i]);
      if (is_new || entry->second.id() != copies[i].id()) changed.insert(traced[i].id());
      entry->second = copies[i];
    }
  };
  const auto copies_of = [&](Arrays arrays) {
    for (mx::array& a : arrays) {
      if (const auto entry = copies_.find(a.id()); entry != copies_.end()) a = entry->second;
    }
    return arrays;
  };
  const auto has_changed = [&](const mx::array& a) { return changed.contains(a.id()); };

  bind(placeholders_, inputs);
  for (const mx::array& node : nodes_) {
    if (std::ranges::any_of(node.inputs(), has_changed))
      bind(node.outputs(), graph::copy_node(node, copies_of(node.inputs())));
  }
  return copies_of(outputs_);
}

bool Replay::makes(mx::Dtype dtype) const {
  return std::ranges::any_of(nodes_, [&](const mx::array& a) { return a.dtype() == dtype; });
}

}  // namespace ax
