// A scaled sum of many arrays, a group of them to a primitive.
#include "families/tree/primitive.h"

#include <algorithm>

#include "core/decomposition.h"
#include "core/internals/graph.h"
#include "families/map/op.h"
#include "families/tree/cpu.h"
#include "families/tree/gpu.h"
#include "families/tree/params.h"
#include "mlx/ops.h"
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
  TreeMap(mx::Stream stream, Map map, const Operands& shared)
      : Primitive(stream), map_(map), own_(map == Map::axpby ? 2 : 1) {
    for (size_t i = 0; i < shared.size(); ++i) {
      numbers_[own_ + i] = shared[i].number();
      if (shared[i].array() != nullptr) shared_slots_.push_back(own_ + i);
    }
  }

  [[nodiscard]] const char* name() const override { return "TreeMap"; }

  [[nodiscard]] bool is_equivalent(const mx::Primitive& other) const override {
    const auto& that = static_cast<const TreeMap&>(other);
    return map_ == that.map_ && shared_slots_ == that.shared_slots_ &&
           same_bits(numbers_, that.numbers_);
  }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    std::vector<mx::Shape> shapes;
    for (size_t i = 0; i + shared_slots_.size() < inputs.size(); i += own_) {
      const mx::Shape& x = inputs[i].shape();
      const mx::Shape& y = inputs[i + own_ - 1].shape();
      shapes.push_back(x == y ? x : mx::broadcast_shapes(x, y));
    }
    return shapes;
  }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& /*outputs*/) override {
    return vjp_through(leaf_by_leaf(), primals, cotangents, argnums);
  }

  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override {
    return jvp_through(leaf_by_leaf(), primals, tangents, argnums);
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    return vmap_through(leaf_by_leaf(), inputs, axes);
  }

 private:
  Decomposition leaf_by_leaf() {
    return [this](const Arrays& inputs) {
      const size_t end = inputs.size() - shared_slots_.size();
      Operands all(numbers_.begin(), numbers_.end());
      for (size_t i = 0; i < shared_slots_.size(); ++i) all[shared_slots_[i]] = inputs[end + i];
      Arrays outputs;
      for (size_t i = 0; i < end; i += own_) {
        const mx::Dtype dtype = at_least_float(inputs[i].dtype());
        outputs.push_back(map_ == Map::axpby
                              ? axpby(inputs[i], inputs[i + 1], all[2], all[3], dtype, stream())
                              : scale(inputs[i], all[1], dtype, stream()));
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
      const Type domain = own.back().dtype() == mx::float64 && out.dtype() != mx::complex64
                              ? Type::f64
                              : float_domain(out.dtype());
      MapJob job{map_, domain, static_cast<int>(own_) + 2, {}, numbers_};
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
  std::array<double, kMaxOperands> numbers_{};
  std::vector<size_t> shared_slots_;
};

// `trees` has the leaves of each operand that is not shared.
Arrays map_leaves(Map map, const std::vector<const Arrays*>& trees, const Operands& shared,
                  mx::Stream stream) {
  const Arrays& first = *trees[0];
  Arrays results;
  results.reserve(first.size());
  for (size_t begin = 0; begin < first.size(); begin += kGroupLeaves) {
    Arrays inputs;
    std::vector<mx::Dtype> dtypes;
    for (size_t leaf = begin; leaf < std::min(begin + kGroupLeaves, first.size()); ++leaf) {
      for (const Arrays* tree : trees)
        inputs.push_back(without_gradient_if_integer((*tree)[leaf], stream));
      dtypes.push_back(at_least_float(first[leaf].dtype()));
    }
    for (const Operand& operand : shared) {
      if (const mx::array* array = operand.array())
        inputs.push_back(without_gradient_if_integer(*array, stream));
    }
    const auto primitive = std::make_shared<TreeMap>(stream, map, shared);
    std::ranges::move(
        mx::array::make_arrays(primitive->output_shapes(inputs), dtypes, primitive, inputs),
        std::back_inserter(results));
  }
  return results;
}

}  // namespace

Arrays axpby_leaves(const Arrays& xs, const Arrays& ys, const Operand& alpha, const Operand& beta,
                    mx::Stream stream) {
  return map_leaves(Map::axpby, {&xs, &ys}, {alpha, beta}, stream);
}

Arrays scale_leaves(const Arrays& leaves, const mx::array& factor, mx::Stream stream) {
  return map_leaves(Map::affine, {&leaves}, {factor, kNothing}, stream);
}

}  // namespace ax
