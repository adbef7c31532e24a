#include "families/fuse/primitive.h"

#include <algorithm>

#include "core/checks.h"
#include "core/internals/graph.h"
#include "families/fuse/gradient.h"
#include "families/fuse/op_fusion.h"
#include "families/map/cpu.h"
#include "families/map/gpu.h"
#include "families/map/primitive_job.h"
#include "families/reduce/op_shapes.h"
#include "runtime/backend.h"

namespace ax {
namespace {

// The arrays that passes read.
class Buffers {
 public:
  Buffers(const Arrays& inputs, const std::vector<Pass>& passes) : inputs_(inputs) {
    for (const Pass& pass : passes) {
      for (const int array : pass.reads) {
        readers_.resize(std::max<size_t>(readers_.size(), array + 1));
        ++readers_[array];
      }
    }
    temporaries_.reserve(passes.size() * kMaxOutputs);  // jobs point into it
  }

  // A pass of numbers alone has no input.
  [[nodiscard]] MapJob job_for(const Pass& pass, Type domain) const {
    MapJob job{pass.program, domain};
    std::ranges::transform(pass.reads, job.inputs.begin(), [this](int i) { return &at(i); });
    return job;
  }

  // A pass overwrites a temporary that it alone reads, so a chain of any length needs few. With
  // another reader it cannot: a CUDA graph would not make it wait for that one.
  void add_outputs(const Pass& pass, MapJob& job, const mx::Shape& shape, const Backend& backend) {
    std::vector<bool> taken(pass.reads.size());
    for (int k = 0; k < pass.program.outputs; ++k) {
      std::optional<mx::array> out;
      for (int i = 0; !out && i < std::ssize(taken); ++i) {
        const int array = pass.reads[i];
        if (taken[i] || array < std::ssize(inputs_) || readers_[array] > 1) continue;
        taken[i] = pass.program.reads(k, i);  // as in allocate_and_plan
        if (taken[i]) out = at(array);
      }
      job.outputs[k] =
          &temporaries_.emplace_back(out ? *out : backend.scratch(shape, dtype_of(job.domain)));
    }
  }

 private:
  [[nodiscard]] const mx::array& at(size_t i) const {
    return i < inputs_.size() ? inputs_[i] : temporaries_[i - inputs_.size()];
  }

  const Arrays& inputs_;
  Arrays temporaries_;
  std::vector<int> readers_;
};

}  // namespace

Fused::Fused(mx::Stream stream, Formula formula, std::vector<mx::Dtype> dtypes, Type domain)
    : Primitive(stream),
      formula_(std::move(formula)),
      dtypes_(std::move(dtypes)),
      domain_(domain),
      passes_(plan_passes(formula_)) {}

std::vector<mx::Shape> Fused::output_shapes(const Arrays& inputs) {
  return std::vector(dtypes_.size(), check_broadcast("fuse", inputs));
}

bool Fused::equals(const Primitive& other) const {
  const auto& that = static_cast<const Fused&>(other);
  return formula_ == that.formula_ && dtypes_ == that.dtypes_ && domain_ == that.domain_;
}

void Fused::evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) {
  const internals::SoleHolder holder(inputs, outputs);
  Buffers buffers(inputs, passes_);
  for (size_t i = 0; i + 1 < passes_.size() && outputs[0].size() > 0; ++i) {
    MapJob job = buffers.job_for(passes_[i], domain_);
    buffers.add_outputs(passes_[i], job, outputs[0].shape(), backend);
    execute(std::move(job), backend);
  }
  MapJob last = outputs[0].size() > 0 ? buffers.job_for(passes_.back(), domain_) : MapJob{};
  if (allocate_and_plan(last, outputs, inputs, backend)) backend.execute(last);
}

Arrays Fused::output_tangents(const Arrays& primals, const Arrays& tangents,
                              const std::vector<int>& argnums) {
  Fusion fusion(formula_, primals, domain_, stream());
  Derivatives of_inputs(primals.size());
  for (size_t k = 0; k < argnums.size(); ++k) of_inputs[argnums[k]] = fusion.add(tangents[k]);
  Formula& f = fusion.formula();
  std::vector<Formula::Value> values;
  for (const auto& tangent : add_tangents(f, of_inputs, domain_))
    values.push_back(fusion.like_inputs(tangent ? *tangent : f.number(0), primals.size()));
  return fusion.compute(values, dtypes_);
}

Arrays Fused::gradients(const Arrays& primals, const Cotangents& cotangents,
                        const std::vector<int>& argnums, const Arrays& outputs) {
  const mx::Stream s = stream();
  Fusion fusion(formula_, primals, domain_, s);
  Derivatives of_results(cotangents.size());
  for (size_t k = 0; k < cotangents.size(); ++k) {
    if (const auto& g = cotangents[k]) of_results[k] = fusion.add(*g);
  }
  const Derivatives terms = add_cotangents(fusion.formula(), formula_.inputs, of_results, domain_);

  const auto is_whole = [&](int i) {
    return terms[i] && primals[i].shape() == outputs[0].shape() &&
           (primals.size() == 1 || fusion.has_fixed_shapes());
  };
  std::vector<Formula::Value> values;
  std::vector<mx::Dtype> dtypes;
  for (const int i : argnums) {
    if (!is_whole(i)) continue;
    values.push_back(terms[i].value());
    dtypes.push_back(primals[i].dtype());
  }
  const Arrays whole = fusion.compute(values, dtypes);
  Arrays results;
  size_t next = 0;
  for (const int i : argnums) {
    results.push_back(is_whole(i) ? whole[next++]
                      : terms[i] ? fusion.sum_like(terms[i].value(), primals[i], outputs[0].shape())
                                 : zeros_view(primals[i], s));
  }
  return results;
}

}  // namespace ax
