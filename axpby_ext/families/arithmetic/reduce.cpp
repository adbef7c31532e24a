#include "families/arithmetic/reduce.h"

#include <algorithm>

#include "core/checks.h"
#include "families/arithmetic/reduce_derivatives.h"
#include "families/arithmetic/reductions.h"
#include "families/arithmetic/unary.h"
#include "families/map/job.h"
#include "families/reduce/cpu.h"
#include "families/reduce/gpu.h"
#include "runtime/backend.h"

namespace ax {
namespace {

// Integers are accumulated as integers if the result is one too, and bool counts as signed.
Terms terms_of(Map map, std::span<const mx::array> operands, mx::Dtype result) {
  const Program program = Program::of(map, static_cast<int>(operands.size()));
  const mx::Dtype input = mx::promote_types(operands.front().dtype(), operands.back().dtype());
  const mx::Dtype term = operands.size() == 1 ? unary_dtype(map, input) : input;
  const bool whole = is_integer(type_of(term)) && is_integer(type_of(result));
  if (whole && is_integer(type_of(input))) {
    const Type domain = mx::issubdtype(input, mx::unsignedinteger) ? Type::u64 : Type::i64;
    return {program, domain, domain};
  }
  const Type domain =
      float_domain(result == mx::float64 && input != mx::complex64 ? result : input);
  const bool modulus = domain == Type::c64 && term != mx::complex64;
  return {program, domain, whole ? Type::i64 : modulus ? Type::f32 : domain};
}

class Reduce final : public Primitive {
 public:
  Reduce(mx::Stream stream, ReduceSpec how) : Primitive(stream), how_(std::move(how)) {}

  [[nodiscard]] const char* name() const override { return name_of(how_.reduction); }

  [[nodiscard]] const ReduceSpec& how() const { return how_; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    return how_.shapes_for(check_broadcast(name(), inputs));
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& /*inputs*/, size_t /*output*/) const override {
    return how_.dtype;
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    how_.evaluate(inputs, check_broadcast(name(), inputs), outputs, backend);
  }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    std::array<std::optional<mx::array>, kReduceOperands> moving;
    for (size_t k = 0; k < argnums.size(); ++k) moving[argnums[k]] = tangents[k];
    return push_forward(how_, primals, moving, stream());
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) override {
    Arrays results;
    for (const int i : argnums)
      results.push_back(pull_back(how_, primals, i, cotangents, outputs, stream()));
    return results;
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    return how_ == static_cast<const Reduce&>(other).how_;
  }

  ReduceSpec how_;
};

}  // namespace

Arrays ReduceSpec::operator()(Arrays operands, mx::Stream stream) const {
  return std::make_shared<Reduce>(stream, *this)->apply(std::move(operands));
}

const ReduceSpec* spec_of(const mx::array& a) {
  const auto* reduce = a.has_primitive() ? dynamic_cast<const Reduce*>(&a.primitive()) : nullptr;
  return reduce != nullptr ? &reduce->how() : nullptr;
}

std::vector<mx::Shape> ReduceSpec::shapes_for(const mx::Shape& terms) const {
  const char* name = name_of(reduction);
  const int rank = static_cast<int>(terms.size());
  mx::Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    const bool reduced = std::ranges::binary_search(axes, axis - rank);
    if (!reduced || keepdims) shape.push_back(reduced ? 1 : terms[axis]);
    if (reduced && terms[axis] == 0 && is_extreme(reduction)) {
      fail(name, "a of shape ", describe(terms), " is empty along axis ", axis, ", so it has no ",
           name, " there. Every reduced axis needs at least one element.");
    }
  }
  return std::vector(results_of(reduction), shape);
}

void ReduceSpec::evaluate(std::span<const mx::array> operands, const mx::Shape& shape,
                          Arrays& results, const Backend& backend) const {
  evaluate(terms_of(map, operands, dtype), operands, shape, results, backend);
}

void ReduceSpec::evaluate(const Terms& terms, std::span<const mx::array> operands,
                          const mx::Shape& shape, Arrays& results, const Backend& backend) const {
  ReduceJob job{reduction, terms.program, terms.domain, terms.accumulator, {}, {}, ddof};
  for (size_t i = 0; i < operands.size(); ++i) job.operands.at(i) = &operands[i];
  for (size_t i = 0; i < results.size(); ++i) {
    backend.allocate(results[i]);
    job.results[i] = &results[i];
  }
  if (results[0].size() == 0) return;
  const bool floats = job.domain == job.accumulator && !is_integer(job.domain);
  if (axes.empty() && reduction == Reduction::sum && floats) {
    MapJob products{job.program, job.domain, {}, {job.results[0]}};
    std::ranges::copy(job.operands, products.inputs.begin());
    return execute(std::move(products), backend);
  }
  plan_loop(job, shape, axes);
  backend.execute(job);
}

}  // namespace ax
