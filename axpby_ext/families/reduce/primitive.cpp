#include "families/reduce/primitive.h"

#include <algorithm>

#include "core/checks.h"
#include "families/map/cpu.h"
#include "families/map/gpu.h"
#include "families/map/op_unary.h"
#include "families/reduce/cpu.h"
#include "families/reduce/gpu.h"
#include "families/reduce/gradient.h"
#include "families/reduce/op.h"
#include "runtime/backend.h"

namespace ax {
namespace {

// Integers are accumulated as integers if the result is one too, and bool counts as signed.
void choose_types(ReduceJob& job, std::span<const mx::array> operands, mx::Dtype result) {
  const mx::Dtype input = mx::promote_types(operands.front().dtype(), operands.back().dtype());
  const mx::Dtype term = operands.size() == 1 ? unary_dtype(job.map, input) : input;
  const bool whole = is_integer(type_of(term)) && is_integer(type_of(result));
  if (whole && is_integer(type_of(input))) {
    job.domain = mx::issubdtype(input, mx::unsignedinteger) ? Type::u64 : Type::i64;
    job.accumulator = job.domain;
    return;
  }
  job.domain = float_domain(result == mx::float64 && input != mx::complex64 ? result : input);
  const bool modulus = job.domain == Type::c64 && term != mx::complex64;
  job.accumulator = whole ? Type::i64 : modulus ? Type::f32 : job.domain;
}

class Reduce final : public Primitive {
 public:
  Reduce(mx::Stream stream, ReduceSpec how) : Primitive(stream), how_(std::move(how)) {}

  [[nodiscard]] const char* name() const override { return name_of(how_.reduction); }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const mx::Shape all = check_broadcast(name(), inputs);
    const int rank = static_cast<int>(all.size());
    mx::Shape shape;
    for (int axis = 0; axis < rank; ++axis) {
      const bool reduced = std::ranges::binary_search(how_.axes, axis - rank);
      if (!reduced || how_.keepdims) shape.push_back(reduced ? 1 : all[axis]);
      if (reduced && all[axis] == 0 && is_extreme(how_.reduction)) {
        fail(name(), "a of shape ", describe(all), " is empty along axis ", axis, ", so it has no ",
             name(), " there. Every reduced axis needs at least one element.");
      }
    }
    return std::vector(results_of(how_.reduction), shape);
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

void ReduceSpec::evaluate(std::span<const mx::array> operands, const mx::Shape& shape,
                          Arrays& results, const Backend& backend) const {
  ReduceJob job{reduction, map, {}, {}, {}, {}, ddof};
  for (size_t i = 0; i < operands.size(); ++i) job.operands[i] = &operands[i];
  for (size_t i = 0; i < results.size(); ++i) {
    backend.allocate(results[i]);
    job.results[i] = &results[i];
  }
  if (results[0].size() == 0) return;
  choose_types(job, operands, dtype);
  const bool floats = job.domain == job.accumulator && !is_integer(job.domain);
  if (axes.empty() && reduction == Reduction::sum && floats) {
    MapJob products{map,
                    job.domain,
                    static_cast<int>(operands.size()),
                    {job.operands[0], job.operands[1], nullptr, nullptr, job.results[0]}};
    plan_loop(products);
    return backend.execute(products);
  }
  plan_loop(job, shape, axes);
  backend.execute(job);
}

}  // namespace ax
