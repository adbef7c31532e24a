#include "families/fuse/primitive_reduce.h"

#include "core/checks.h"
#include "core/decomposition.h"
#include "core/dtypes.h"

namespace ax {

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
