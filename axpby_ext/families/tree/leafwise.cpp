#include "families/tree/leafwise.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/checks.h"
#include "families/arithmetic/arithmetic.h"
#include "families/fuse/compiler.h"
#include "families/tree/primitives.h"

namespace ax {
namespace {

// Leaves that go through one program.
struct Batch {
  Leafwise each;
  std::vector<int> sources;  // the trees that it reads
  std::vector<size_t> leaves{};
};

class Results {
 public:
  Results(const char* op, const Trees& trees) : op_(op), trees_(trees), found_(trees[0].size()) {}

  [[nodiscard]] Arrays arguments(size_t leaf) const {
    Arrays arrays;
    for (const Arrays& tree : trees_) arrays.push_back(tree[leaf]);
    return arrays;
  }

  // Equal for leaves that a function cannot tell apart.
  [[nodiscard]] std::vector<int> signature(size_t leaf, bool with_shapes) const {
    std::vector<int> key;
    for (const Arrays& tree : trees_) {
      key.push_back(-1 - static_cast<int>(type_of(tree[leaf])));
      if (with_shapes) key.insert(key.end(), tree[leaf].shape().begin(), tree[leaf].shape().end());
    }
    return key;
  }

  void set(size_t leaf, Arrays results) { found_[leaf] = std::move(results); }

  void run(const Batch& batch) {
    Arrays inputs;
    for (const size_t leaf : batch.leaves) {
      for (const int tree : batch.sources) inputs.push_back(trees_[tree][leaf]);
    }
    Arrays outputs = map_leaves(batch.each, inputs);
    for (size_t i = 0; i < outputs.size(); ++i)
      found_[batch.leaves[i / batch.each.dtypes.size()]].push_back(std::move(outputs[i]));
  }

  Trees trees() && {
    Trees all(found_.empty() ? 0 : found_[0].size());
    for (Arrays& results : found_) {
      if (results.size() != all.size()) fail(op_, "fn must return as many arrays for each leaf.");
      for (size_t k = 0; k < all.size(); ++k) all[k].push_back(std::move(results[k]));
    }
    return all;
  }

 private:
  const char* op_;
  const Trees& trees_;
  std::vector<Arrays> found_;  // by leaf
};

std::optional<Batch> batch_for(const Compiler& compiled, size_t trees) {
  const std::optional<Fusion::Call> call = compiled.one_call();
  if (!call || call->primitive->program() == nullptr) return {};
  const Fused& fused = *call->primitive;
  Batch batch = {{call->primitive, *fused.program(), fused.domain(), compiled.dtypes(), 0, {}}, {}};
  for (const int source : call->sources) {
    if (std::cmp_less(source, trees)) {
      batch.sources.push_back(source);
    } else {
      batch.each.shared.push_back(compiled.arrays()[source]);
    }
  }
  batch.each.own = batch.sources.size();
  return batch.sources.empty() ? std::nullopt : std::optional(batch);
}

// What the traces of leaves that are alike have shown. A function that draws random numbers gives
// another program each time, so a trace stands for the other leaves only once a second repeats it.
struct Known {
  ptrdiff_t batch = -1;  // of the last
  bool repeats = false;
  bool varies = false;
};

bool are_alike(const Batch& a, const Batch& b) {
  return a.sources == b.sources &&
         static_cast<const Fused&>(*a.each.primitive).equals(*b.each.primitive) &&
         std::ranges::equal(a.each.shared, b.each.shared, {}, &mx::array::id, &mx::array::id);
}

}  // namespace

Trees fuse_leaves(const char* op, const Decomposition& function, const Trees& trees,
                  mx::Stream stream) {
  Results results(op, trees);
  std::vector<Batch> batches;
  std::map<std::vector<int>, Known> known;
  for (size_t leaf = 0; leaf < trees[0].size(); ++leaf) {
    Known& like = known[results.signature(leaf, true)];
    if (!like.repeats) {
      const Compiler compiled = fuse(op, "fn", function, results.arguments(leaf), stream);
      const std::optional<Batch> batch = batch_for(compiled, trees.size());
      if (!batch) {
        results.set(leaf, compiled.results());
        continue;
      }
      const auto alike =
          std::ranges::find_if(batches, [&](auto& b) { return are_alike(b, *batch); });
      const auto place = alike - batches.begin();
      like.varies = like.varies || (like.batch >= 0 && like.batch != place);
      like.repeats = !like.varies && like.batch == place;
      like.batch = place;
      if (alike == batches.end()) batches.push_back(*batch);
    }
    batches[like.batch].leaves.push_back(leaf);
  }
  for (const Batch& batch : batches) results.run(batch);
  return std::move(results).trees();
}

Arrays apply_to_leaves(const std::function<mx::array(const Arrays&)>& function,
                       const Trees& trees) {
  if (trees[0].empty()) return {};
  Results results("", trees);
  std::map<std::vector<int>, std::vector<size_t>> by_dtypes;
  for (size_t leaf = 0; leaf < trees[0].size(); ++leaf)
    by_dtypes[results.signature(leaf, false)].push_back(leaf);
  std::vector<int> all(trees.size());
  std::iota(all.begin(), all.end(), 0);
  for (auto& [dtypes, leaves] : by_dtypes) {
    const mx::array first = function(results.arguments(leaves[0]));
    const auto op = std::static_pointer_cast<Elementwise>(first.primitive_ptr());
    const Arrays shared(first.inputs().begin() + trees.size(), first.inputs().end());
    results.run({{op, op->program(), op->domain(), {first.dtype()}, trees.size(), shared},
                 all,
                 std::move(leaves)});
  }
  return std::move(std::move(results).trees()[0]);
}

Arrays scale_leaves(const Arrays& leaves, const mx::array& factor, mx::Stream stream) {
  const auto scaled = [&](const Arrays& x) {
    return scale(x[0], factor, at_least_float(x[0].dtype()), stream);
  };
  return apply_to_leaves(scaled, {leaves});
}

}  // namespace ax
