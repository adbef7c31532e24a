#include "families/reduce/primitive.h"

#include <algorithm>

#include "core/batching.h"
#include "core/checks.h"
#include "families/map/cpu.h"
#include "families/map/gpu.h"
#include "families/map/op_unary.h"
#include "families/reduce/cpu.h"
#include "families/reduce/gpu.h"
#include "families/reduce/gradient.h"
#include "families/reduce/op.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {
namespace {

mx::Shape shape_of(const Arrays& operands) {
  const mx::Shape& first = operands[0].shape();
  return operands.size() == 1 ? first : mx::broadcast_shapes(first, operands[1].shape());
}

// Integers are accumulated as integers if the result is one too, and bool counts as signed.
void choose_types(ReduceJob& job, const Arrays& operands, mx::Dtype result) {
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

  [[nodiscard]] bool is_equivalent(const mx::Primitive& other) const override {
    return how_ == static_cast<const Reduce&>(other).how_;
  }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const mx::Shape all = shape_of(inputs);
    const int rank = static_cast<int>(all.size());
    mx::Shape shape;
    for (int axis = 0; axis < rank; ++axis) {
      const bool reduced = std::ranges::binary_search(how_.axes, axis - rank);
      if (!reduced || how_.keepdims) shape.push_back(reduced ? 1 : all[axis]);
      // Here, since shapeless compilation may bring other shapes than the call saw.
      if (reduced && all[axis] == 0 && is_extreme(how_.reduction)) {
        fail(name(), "a of shape ", describe(all), " is empty along axis ", axis, ", so it has no ",
             name(), " there. Every reduced axis needs at least one element.");
      }
    }
    return std::vector(results_of(how_.reduction), shape);
  }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) override {
    Arrays gradients;
    for (const int i : argnums) {
      gradients.push_back(flows(primals[i])
                              ? pull_back(how_, primals, i, cotangents, outputs, stream())
                              : mx::zeros_like(primals[i], stream()));
    }
    return gradients;
  }

  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override {
    std::array<std::optional<mx::array>, kReduceOperands> moving;
    for (size_t k = 0; k < argnums.size(); ++k) {
      if (flows(primals[argnums[k]])) moving[argnums[k]] = tangents[k];
    }
    if (moving[0] || moving[1]) return push_forward(how_, primals, moving, stream());
    const std::vector<mx::Shape> shapes = output_shapes(primals);
    return Arrays(shapes.size(), mx::zeros(shapes[0], how_.dtype, stream()));
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    const auto [batched, axis] = batch_in_front(inputs, axes, stream());
    check_rank(name(), "the batch", shape_of(batched));
    return {how_(batched, stream()), std::vector(results_of(how_.reduction), axis)};
  }

 private:
  [[nodiscard]] bool flows(const mx::array& input) const {
    return is_inexact(input) && is_inexact(how_.dtype);
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    ReduceJob job{how_.reduction, how_.map, {}, {}, {}, {}, how_.ddof};
    for (size_t i = 0; i < inputs.size(); ++i) job.operands[i] = &inputs[i];
    for (size_t i = 0; i < outputs.size(); ++i) {
      backend.allocate(outputs[i]);
      job.results[i] = &outputs[i];
    }
    if (outputs[0].size() == 0) return;
    choose_types(job, inputs, how_.dtype);
    const bool floats = job.domain == job.accumulator && !is_integer(job.domain);
    if (how_.axes.empty() && how_.reduction == Reduction::sum && floats) {
      MapJob products{job.map,
                      job.domain,
                      static_cast<int>(inputs.size()),
                      {job.operands[0], job.operands[1], nullptr, nullptr, job.results[0]}};
      plan_loop(products);
      return backend.execute(products);
    }
    plan_loop(job, shape_of(inputs), how_.axes);
    backend.execute(job);
  }

  ReduceSpec how_;
};

}  // namespace

Arrays ReduceSpec::operator()(Arrays operands, mx::Stream stream) const {
  for (mx::array& operand : operands) {
    // An integer result has no gradient to pass on.
    const bool stop =
        is_integer(type_of(dtype)) && (operand.has_primitive() || operand.is_tracer());
    operand =
        stop ? mx::stop_gradient(operand, stream) : without_gradient_if_integer(operand, stream);
  }
  const auto primitive = std::make_shared<Reduce>(stream, *this);
  std::vector<mx::Shape> shapes = primitive->output_shapes(operands);
  if (shapes.size() == 1)
    return {mx::array(std::move(shapes[0]), dtype, primitive, std::move(operands))};
  const std::vector dtypes(shapes.size(), dtype);
  return mx::array::make_arrays(std::move(shapes), dtypes, primitive, operands);
}

}  // namespace ax
