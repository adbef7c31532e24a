#include "graph/chunk_transforms.h"

#include <algorithm>

#include "core/axes.h"
#include "core/checks.h"
#include "core/internals/tracing.h"
#include "graph/nodes.h"
#include "mlx/ops.h"
#include "mlx/transforms.h"

namespace ax {
namespace {

// A cotangent with a larger graph is taken to depend on the loss, which may cost a second pass.
constexpr int64_t kMaxCotangentNodes = 1024;

Arrays joined(Arrays first, const Arrays& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Arrays part_of(const Arrays& arrays, size_t begin, size_t end) {
  return {arrays.begin() + begin, arrays.begin() + end};
}

// MLX's transforms mistake an output that is another one too, or comes from stop_gradient.
Decomposition with_own_outputs(const Decomposition& body, mx::Stream stream) {
  return [=](const Arrays& inputs) {
    Arrays outputs = body(inputs);
    for (mx::array& output : outputs) output = mx::copy(output, stream);
    return outputs;
  };
}

// The vjp of `f`: from its inputs and the cotangents of the outputs in `used`, the gradients of the
// inputs in `argnums`, and after them, if asked for, the outputs of `f`.
RowFunction backward_of(const RowFunction& f, const std::vector<size_t>& used,
                        const std::vector<int>& argnums, bool with_outputs, mx::Stream stream) {
  RowFunction backward = {nullptr, f.row_axes, {}, f.plan, f.arithmetic};
  for (const size_t i : used) backward.row_axes.push_back(f.summed[i] ? 0 : 1);
  for (const int i : argnums) backward.summed.push_back(f.row_axes[i] == 0);
  if (with_outputs) backward.summed.insert(backward.summed.end(), f.summed.begin(), f.summed.end());
  backward.body = [=, body = with_own_outputs(f.body, stream)](const Arrays& inputs) {
    const size_t count = f.row_axes.size();
    Cotangents cotangents(f.summed.size());
    for (size_t k = 0; k < used.size(); ++k) cotangents[used[k]] = inputs[count + k];
    Arrays outputs;
    const Arrays gradients = vjp_through([&](const Arrays& x) { return outputs = body(x); },
                                         part_of(inputs, 0, count), cotangents, argnums);
    return with_outputs ? joined(gradients, outputs) : gradients;
  };
  return backward;
}

// Its inputs are those of the function and then its values, which it hands on. The values come from
// an ordinary graph that no derivative enters.
class Chunks final : public Primitive {
 public:
  Chunks(mx::Stream stream, const char* op, RowFunction f, bool uses_float16)
      : Primitive(stream), op_(op), f_(std::move(f)), uses_float16_(uses_float16) {}

  [[nodiscard]] const char* name() const override { return "Chunks"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    std::vector<mx::Shape> shapes;
    for (const mx::array& input : inputs) shapes.push_back(input.shape());
    if (shapes_.empty()) shapes_ = shapes;
    if (shapes != shapes_) fail(op_, "A chunked graph cannot follow a new shape.");
    return {shapes.begin() + count(), shapes.end()};
  }

  // The batch goes after the rows.
  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    const mx::Stream s = stream();
    Arrays moved = arguments(inputs);
    std::vector<int> in_axes(count(), -1);
    for (size_t i = 0; i < count(); ++i) {
      if (axes[i] < 0) continue;
      moved[i] = mx::moveaxis(inputs[i], axes[i], f_.row_axes[i], s);
      in_axes[i] = std::min(f_.row_axes[i], 1);
    }
    const auto mapped = std::ranges::max_element(axes) - axes.begin();
    if (std::ranges::max(in_axes) < 0) {
      return unmapped(moved, axes[mapped] < 0 ? -1 : inputs[mapped].shape(axes[mapped]));
    }
    std::vector<int> out_axes;
    out_axes.reserve(f_.summed.size());
    for (const bool summed : f_.summed) out_axes.push_back(summed ? 0 : 1);
    RowFunction batched = f_;
    batched.body = mx::vmap(with_own_outputs(f_.body, s), in_axes, out_axes);
    batched.plan.row_bytes *= std::max(inputs[mapped].shape(axes[mapped]), 1);
    return {apply_in_chunks(op_, batched, moved, s), out_axes};
  }

 private:
  [[nodiscard]] size_t count() const { return f_.row_axes.size(); }
  [[nodiscard]] Arrays arguments(const Arrays& inputs) const { return part_of(inputs, 0, count()); }

  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t output) const override {
    return inputs[count() + output].dtype();
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& /*backend*/) override {
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].copy_shared_buffer(inputs[count() + i]);
  }

  // Only the values are mapped if they come from one pass with a cotangent that is.
  std::pair<Arrays, std::vector<int>> unmapped(const Arrays& inputs, int batch) {
    Arrays outputs = apply_in_chunks(op_, f_, inputs, stream());
    for (size_t i = 0; batch >= 0 && i < outputs.size(); ++i) {
      mx::Shape shape = outputs[i].shape();
      shape.insert(shape.begin(), batch);
      outputs[i] = mx::broadcast_to(outputs[i], shape, stream());
    }
    return {outputs, std::vector(outputs.size(), batch < 0 ? -1 : 0)};
  }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    RowFunction forward = f_;
    for (const int i : argnums) forward.row_axes.push_back(f_.row_axes[i]);
    forward.body = [argnums, count = count(),
                    body = with_own_outputs(f_.body, stream())](const Arrays& inputs) {
      return jvp_through(body, part_of(inputs, 0, count), part_of(inputs, count, inputs.size()),
                         argnums);
    };
    return apply_in_chunks(op_, forward, joined(arguments(primals), tangents), stream());
  }

  // The forward pass has only been planned, so where the cotangents allow, one pass is planned in
  // its place that gives the gradients too. Otherwise each chunk is computed again.
  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) override {
    const mx::Stream s = stream();
    std::vector<size_t> used;
    Arrays given;
    for (size_t i = 0; i < cotangents.size(); ++i) {
      if (!cotangents[i]) continue;
      used.push_back(i);
      given.push_back(cotangents[i].value());
    }
    const Arrays inputs = arguments(primals);
    const bool planned = internals::is_lazy(outputs[0]);
    Arrays found;
    if (planned && !is_behind(given)) {
      found = in_one_pass(joined(inputs, given), used, argnums, outputs);
    } else if (planned && scales_by_rows(used, given, argnums)) {
      const mx::array ones = mx::ones(given[0].shape(), given[0].dtype(), s);
      found = in_one_pass(joined(inputs, {ones}), used, argnums, outputs);
      for (mx::array& each : found) {
        const mx::array factor = insert_axes(given[0], last_axes(each.ndim() - 1), s);
        each = f_.arithmetic.multiply(factor, each, each.dtype(), s);
      }
    } else {
      found =
          apply_in_chunks(op_, backward_of(f_, used, argnums, false, s), joined(inputs, given), s);
    }
    for (size_t k = 0; k < found.size(); ++k)
      found[k] = mx::reshape(found[k], inputs[argnums[k]].shape(), s);
    return found;
  }

  // Whether these arrays may depend on an output. The walk is bounded, since each of many losses
  // may have a cotangent that depends on all of them.
  [[nodiscard]] bool is_behind(const Arrays& arrays) const {
    int64_t met = 0;
    bool found = false;
    graph::lazy_nodes(arrays, [&](const mx::array& a) {
      found = found || &a.primitive() == this || ++met > kMaxCotangentNodes;
      return !found;
    });
    return found;
  }

  // Whether the gradients are those for a cotangent of 1, times a number for each row. In float16
  // they are not: without the loss scale they would underflow.
  [[nodiscard]] bool scales_by_rows(const std::vector<size_t>& used, const Arrays& cotangents,
                                    const std::vector<int>& argnums) const {
    return used.size() == 1 && !f_.summed[used[0]] && cotangents[0].ndim() == 1 && !uses_float16_ &&
           std::ranges::all_of(argnums, [this](int i) { return f_.row_axes[i] > 0; });
  }

  // The gradients, from a pass that `outputs` then take their values from.
  Arrays in_one_pass(const Arrays& inputs, const std::vector<size_t>& used,
                     const std::vector<int>& argnums, const Arrays& outputs) {
    const mx::Stream s = stream();
    const auto [values, uses_float16] =
        run_in_chunks(backward_of(f_, used, argnums, true, s), inputs, s);
    internals::replace_last_inputs(outputs, part_of(values, argnums.size(), values.size()));
    return std::make_shared<Chunks>(s, op_, backward_of(f_, used, argnums, false, s), uses_float16)
        ->apply(joined(inputs, part_of(values, 0, argnums.size())));
  }

  const char* op_;
  RowFunction f_;
  bool uses_float16_;
  std::vector<mx::Shape> shapes_;  // of the inputs
};

}  // namespace

Arrays apply_in_chunks(const char* op, const RowFunction& f, const Arrays& inputs,
                       mx::Stream stream) {
  const auto [values, uses_float16] = run_in_chunks(f, inputs, stream);
  return std::make_shared<Chunks>(stream, op, f, uses_float16)->apply(joined(inputs, values));
}

}  // namespace ax
