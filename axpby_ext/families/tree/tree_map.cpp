// A program on many arrays, a launch's worth of them to a primitive. Each of a primitive's outputs
// holds all its inputs and all its other outputs, so one for a whole tree would cost the square of
// the leaves to build.
#include <algorithm>

#include "core/checks.h"
#include "core/decomposition.h"
#include "core/internals/tracing.h"
#include "families/arithmetic/broadcast.h"
#include "families/map/job.h"
#include "families/tree/cpu.h"
#include "families/tree/gpu.h"
#include "families/tree/primitives.h"
#include "mlx/transforms.h"
#include "runtime/backend.h"

namespace ax {
namespace {

// Its inputs are those of each leaf in turn, and then the shared ones.
class TreeMap final : public Primitive {
 public:
  explicit TreeMap(const Leafwise& each)
      : Primitive(each.primitive->stream()),
        each_{each.primitive, each.program, each.domain, each.dtypes, each.own, {}},
        shared_(each.shared.size()) {}

  [[nodiscard]] const char* name() const override { return "TreeMap"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const auto shared = std::span(inputs).last(shared_);
    const mx::Shape common = shared.empty() ? mx::Shape{} : check_broadcast(name(), shared);
    std::vector<mx::Shape> shapes;
    for (size_t leaf = 0; leaf < leaves_in(inputs); ++leaf) {
      mx::Shape shape = check_broadcast(name(), own_inputs(inputs, leaf));
      if (!common.empty())
        shape = check_broadcast(name(), "a leaf", shape, "another array", common);
      shapes.insert(shapes.end(), each_.dtypes.size(), shape);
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
  [[nodiscard]] size_t leaves_in(const Arrays& inputs) const {
    return (inputs.size() - shared_) / each_.own;
  }

  [[nodiscard]] std::span<const mx::array> own_inputs(const Arrays& inputs, size_t leaf) const {
    return std::span(inputs).subspan(leaf * each_.own, each_.own);
  }

  [[nodiscard]] mx::Dtype output_dtype(const Arrays& /*inputs*/, size_t output) const override {
    return each_.dtypes[output % each_.dtypes.size()];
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
      Arrays outputs;
      for (size_t leaf = 0; leaf < leaves_in(inputs); ++leaf) {
        const auto own = own_inputs(inputs, leaf);
        Arrays all(own.begin(), own.end());
        all.insert(all.end(), inputs.end() - shared_, inputs.end());
        std::ranges::move(each_.primitive->apply(std::move(all)), std::back_inserter(outputs));
      }
      return outputs;
    };
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    const internals::SoleHolder holder(inputs, outputs);
    const size_t results = each_.dtypes.size();
    MapBatch batch{static_cast<int>(each_.own), {}};
    batch.jobs.reserve(leaves_in(inputs));
    for (size_t leaf = 0; leaf < leaves_in(inputs); ++leaf) {
      const auto own = own_inputs(inputs, leaf);
      MapJob job{each_.program, each_.domain};
      for (size_t i = 0; i < own.size(); ++i) job.inputs[i] = &own[i];
      for (size_t i = 0; i < shared_; ++i)
        job.inputs[own.size() + i] = &inputs[inputs.size() - shared_ + i];
      if (allocate_and_plan(job, std::span(outputs).subspan(leaf * results, results), own, backend))
        batch.jobs.push_back(std::move(job));
    }
    backend.execute(batch);
  }

  Leafwise each_;  // holds no array
  size_t shared_;
};

}  // namespace

Arrays map_leaves(const Leafwise& each, const Arrays& inputs) {
  const size_t most = each.own * leaves_in_launch(each.program, static_cast<int>(each.own));
  Arrays results;
  for (size_t begin = 0; begin < inputs.size(); begin += most) {
    Arrays some(inputs.begin() + begin, inputs.begin() + std::min(begin + most, inputs.size()));
    some.insert(some.end(), each.shared.begin(), each.shared.end());
    std::ranges::move(std::make_shared<TreeMap>(each)->apply(std::move(some)),
                      std::back_inserter(results));
  }
  return results;
}

}  // namespace ax
