#include "families/arithmetic/fused.h"

#include <algorithm>

#include "core/checks.h"
#include "core/decomposition.h"
#include "core/dtypes.h"
#include "core/internals/tracing.h"
#include "families/arithmetic/fusion.h"
#include "families/map/cpu.h"
#include "families/map/gpu.h"
#include "families/map/job.h"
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
  return Fusion(formula_, primals, domain_, stream()).jvp(tangents, argnums, dtypes_);
}

Arrays Fused::gradients(const Arrays& primals, const Cotangents& cotangents,
                        const std::vector<int>& argnums, const Arrays& outputs) {
  return Fusion(formula_, primals, domain_, stream()).vjp(cotangents, argnums, outputs[0].shape());
}

bool FusedReduce::takes(const Fused& terms) {
  const Program* program = terms.program();
  return program != nullptr && program->inputs <= kReduceOperands && !program->counted_axes;
}

FusedReduce::FusedReduce(std::shared_ptr<Fused> terms, bool truths, ReduceSpec how)
    : Primitive(terms->stream()), terms_(std::move(terms)), truths_(truths), how_(std::move(how)) {}

std::vector<mx::Shape> FusedReduce::output_shapes(const Arrays& inputs) {
  return how_.shapes_for(check_broadcast("fuse", inputs));
}

void FusedReduce::evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) {
  const Type domain = terms_->domain();
  const Type accumulator = truths_ && !is_inexact(how_.dtype) ? Type::i64 : domain;
  how_.evaluate({*terms_->program(), domain, accumulator}, inputs, check_broadcast("fuse", inputs),
                outputs, backend);
}

// The derivatives of a sum or a mean never read the terms, so for them those are never computed.
Arrays FusedReduce::in_two_steps(const Arrays& inputs) {
  return how_(terms_->apply(inputs), stream());
}

Arrays FusedReduce::output_tangents(const Arrays& primals, const Arrays& tangents,
                                    const std::vector<int>& argnums) {
  return jvp_through([this](const Arrays& x) { return in_two_steps(x); }, primals, tangents,
                     argnums);
}

Arrays FusedReduce::gradients(const Arrays& primals, const Cotangents& cotangents,
                              const std::vector<int>& argnums, const Arrays& /*outputs*/) {
  return vjp_through([this](const Arrays& x) { return in_two_steps(x); }, primals, cotangents,
                     argnums);
}

bool FusedReduce::equals(const Primitive& other) const {
  const auto& that = static_cast<const FusedReduce&>(other);
  return how_ == that.how_ && terms_->equals(*that.terms_);
}

}  // namespace ax
