// A scaled sum of many arrays, a group of them to a primitive.
#include "families/tree/primitive.h"

#include <algorithm>

#include "core/checks.h"
#include "core/decomposition.h"
#include "core/internals/graph.h"
#include "core/internals/nodes.h"
#include "families/map/op.h"
#include "families/reduce/op_shapes.h"
#include "families/tree/cpu.h"
#include "families/tree/gpu.h"
#include "families/tree/params.h"
#include "mlx/transforms.h"
#include "runtime/backend.h"

namespace ax {
namespace {

// Leaves in one primitive: one full launch. Each of a primitive's outputs holds all its inputs
// and all its other outputs, so one for a whole tree would cost the square of the leaves to build.
constexpr size_t kGroupLeaves = gpu::kMapLeaves;

// Its inputs are the operands of each leaf in turn, then those shared operands that are arrays.
class TreeMap final : public Primitive {
 public:
  // Map::axpby has two operands for each leaf, and Map::affine one.
  TreeMap(mx::Stream stream, Map map, const Operands& shared, std::optional<mx::Dtype> dtype)
      : Primitive(stream), map_(map), own_(map == Map::axpby ? 2 : 1), dtype_(dtype) {
    for (size_t i = 0; i < shared.size(); ++i) {
      numbers_[own_ + i] = shared[i].number();
      if (shared[i].array() != nullptr) shared_slots_.push_back(own_ + i);
    }
  }

  [[nodiscard]] const char* name() const override { return "TreeMap"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    std::vector<mx::Shape> shapes;
    for (size_t i = 0; i + shared_slots_.size() < inputs.size(); i += own_) {
      shapes.push_back(check_broadcast("tree_axpby", std::span(inputs).subspan(i, own_)));
    }
    return shapes;
  }

  // A leaf with no mapped input takes the batch from one that is mapped.
  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    const auto mapped = std::ranges::max_element(axes) - axes.begin();
    if (axes[mapped] < 0) return Primitive::vmap(inputs, axes);
    const Decomposition all_mapped = [&](const Arrays& sample) {
      Arrays outputs = leaf_by_leaf()(sample);
      for (mx::array& out : outputs) {
        out = broadcast_like_outer(out, sample[mapped], static_cast<int>(sample[mapped].ndim()),
                                   stream());
      }
      return outputs;
    };
    Arrays outputs = mx::vmap(all_mapped, axes)(inputs);
    return {outputs, std::vector(outputs.size(), 0)};
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t leaf) const override {
    return dtype_.value_or(at_least_float(inputs[leaf * own_].dtype()));
  }

  [[nodiscard]] Type domain_of(const Arrays& inputs, size_t leaf) const {
    const mx::Dtype dtype =
        mx::promote_types(output_dtype(inputs, leaf), inputs[leaf * own_].dtype());
    return float_domain(dtype, inputs[(leaf + 1) * own_ - 1]);
  }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    return jvp_through(leaf_by_leaf(), primals, tangents, argnums);
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    Arrays results = vjp_through(leaf_by_leaf(), primals, cotangents, argnums);
    // MLX's zeros for an unused leaf do not follow a new shape under vmap.
    for (size_t k = 0; k < argnums.size(); ++k) {
      if (internals::is_absent_cotangent(results[k])) {
        results[k] = zeros_view(primals[argnums[k]], stream());
      }
    }
    return results;
  }

  Decomposition leaf_by_leaf() {
    return [this](const Arrays& inputs) {
      const size_t end = inputs.size() - shared_slots_.size();
      Operands all(numbers_.begin(), numbers_.end());
      for (size_t i = 0; i < shared_slots_.size(); ++i) all[shared_slots_[i]] = inputs[end + i];
      Arrays outputs;
      for (size_t leaf = 0; leaf < end / own_; ++leaf) {
        std::copy_n(&inputs[leaf * own_], own_, all.begin());
        const mx::Dtype dtype = output_dtype(inputs, leaf);
        outputs.push_back(map_ == Map::axpby
                              ? scaled_sum(all, domain_of(inputs, leaf), dtype, stream())
                              : scale(inputs[leaf], all[1], dtype, stream()));
      }
      return outputs;
    };
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    const internals::SoleHolder holder(inputs, outputs);
    MapBatch batch;
    batch.jobs.reserve(outputs.size());
    for (size_t leaf = 0; leaf < outputs.size(); ++leaf) {
      mx::array& out = outputs[leaf];
      if (out.size() == 0) {
        backend.allocate(out);
        continue;
      }
      const auto own = std::span(inputs).subspan(leaf * own_, own_);
      MapJob job{map_, domain_of(inputs, leaf), static_cast<int>(own_) + 2, {}, numbers_};
      for (size_t i = 0; i < own_; ++i) job.arrays[i] = &own[i];
      backend.allocate_or_reuse(out, output_strides(out.shape(), job.arrays), own);
      for (size_t i = 0; i < shared_slots_.size(); ++i) {
        job.arrays[shared_slots_[i]] = &inputs[outputs.size() * own_ + i];
      }
      job.arrays[kOutputSlot] = &out;
      plan_loop(job);
      batch.jobs.push_back(std::move(job));
    }
    backend.execute(batch);
  }

  Map map_;
  size_t own_;
  std::optional<mx::Dtype> dtype_;
  std::array<double, kMaxOperands> numbers_{};
  std::vector<size_t> shared_slots_;
};

// `trees` has the leaves of each operand that is not shared.
Arrays map_leaves(Map map, const std::vector<const Arrays*>& trees, const Operands& shared,
                  std::optional<mx::Dtype> dtype, mx::Stream stream) {
  const Arrays& first = *trees[0];
  Arrays results;
  results.reserve(first.size());
  for (size_t begin = 0; begin < first.size(); begin += kGroupLeaves) {
    Arrays inputs;
    for (size_t leaf = begin; leaf < std::min(begin + kGroupLeaves, first.size()); ++leaf) {
      for (const Arrays* tree : trees) inputs.push_back((*tree)[leaf]);
    }
    for (const Operand& operand : shared) {
      if (const mx::array* array = operand.array()) inputs.push_back(*array);
    }
    std::ranges::move(
        std::make_shared<TreeMap>(stream, map, shared, dtype)->apply(std::move(inputs)),
        std::back_inserter(results));
  }
  return results;
}

}  // namespace

Arrays axpby_leaves(const Arrays& xs, const Arrays& ys, const Operand& alpha, const Operand& beta,
                    std::optional<mx::Dtype> dtype, mx::Stream stream) {
  return map_leaves(Map::axpby, {&xs, &ys}, {alpha, beta}, dtype, stream);
}

Arrays scale_leaves(const Arrays& leaves, const mx::array& factor, mx::Stream stream) {
  return map_leaves(Map::affine, {&leaves}, {factor, kNothing}, {}, stream);
}

}  // namespace ax
