#include "families/loss/primitive.h"

#include <algorithm>

#include "core/axes.h"
#include "core/checks.h"
#include "core/decomposition.h"
#include "core/internals/arrays.h"
#include "core/strides.h"
#include "families/arithmetic/broadcast.h"
#include "families/loss/cpu.h"
#include "families/loss/decomposition.h"
#include "families/loss/gpu.h"
#include "families/map/job.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {
namespace {

using Roles = std::vector<Role>;

mx::Shape joined(mx::Shape first, std::span<const int> second) {
  for (const int length : second) first.push_back(length);
  return first;
}

std::span<const int> axes_from(const mx::array& a, size_t first) {
  return std::span(a.shape().begin(), a.shape().end()).subspan(std::min(first, a.ndim()));
}

struct Signature {
  const char* op;
  LossSettings settings;
  Roles inputs;
  Roles outputs;
  Role of = Role::count;  // whose gradient is the output, if one is
  size_t batch = 0;  // the first axes of the rows that vmap added: only there do inputs broadcast
};

class LossPrimitive : public Primitive {
 public:
  LossPrimitive(mx::Stream stream, Signature signature)
      : Primitive(stream), is_(std::move(signature)) {}

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) final {
    const LossArrays arrays = unpack(inputs, is_.inputs);
    const mx::Shape rows = rows_of(inputs);
    if (inputs[0].shape(-1) == 0)
      fail(is_.op, "logits of shape ", describe(inputs[0].shape()), " has no classes.");
    for (size_t i = 1; i < inputs.size(); ++i) {
      const Role role = is_.inputs[i];
      const mx::Shape right = shape_of(role, rows, arrays);
      const size_t end = role == Role::temperature ? is_.batch : right.size();
      bool fits = inputs[i].ndim() == end;
      for (size_t axis = 0; fits && axis < end; ++axis) {
        const int length = inputs[i].shape()[axis];
        fits = length == right[axis] || (axis < is_.batch && length == 1);
      }
      if (!fits) {
        fail(is_.op, "An argument or a cotangent has shape ", describe(inputs[i].shape()),
             ", but for logits of shape ", describe(inputs[0].shape()),
             ", with the classes last, it must be ", describe(right), ".");
      }
    }
    std::vector<mx::Shape> shapes;
    for (const Role role : is_.outputs) {
      shapes.push_back(shape_of(role, rows, arrays));
      check_rank(is_.op, "the result", shapes.back());
    }
    return shapes;
  }

 protected:
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) final {
    // Only the logits and the second array are read in step with the gradient's writes.
    const std::span wide(inputs.data(), inputs.size() > 1 && is_.inputs[1] == Role::second ? 2 : 1);
    const bool backward = is_.of != Role::count;
    if (backward) {
      const auto statistics = std::ranges::find(is_.inputs, Role::statistics) - is_.inputs.begin();
      for (const mx::array& input : wide) internals::release_input(inputs[statistics], input);
      // A GPU's threads write as they read. The CPU's panels are written row by row.
      const Slots like = {backend.is_gpu() ? &inputs[0] : nullptr};
      backend.allocate_or_reuse(outputs[0], output_strides(outputs[0].shape(), like), wide);
    } else {
      for (mx::array& out : outputs) backend.allocate(out);
    }
    if (outputs[0].size() == 0) return;
    execute(inputs, outputs, backend);
    if (!backward) internals::hold_inputs_in_output(inputs, wide.size(), outputs);
  }

  [[nodiscard]] int core_rank(size_t /*input*/, int rank) const final { return rank; }

  [[nodiscard]] Signature with_batch() const {
    Signature signature = is_;
    ++signature.batch;
    return signature;
  }

  Signature is_;

 private:
  [[nodiscard]] mx::Shape rows_of(const Arrays& inputs) const {
    mx::Shape rows = inputs[0].shape();
    rows.pop_back();
    for (size_t axis = 0; axis < is_.batch; ++axis) {
      for (const mx::array& input : inputs) {
        if (rows[axis] == 1) rows[axis] = input.shape()[axis];
      }
    }
    return rows;
  }

  [[nodiscard]] mx::Shape shape_of(Role role, const mx::Shape& rows,
                                   const LossArrays& arrays) const {
    switch (role) {
      case Role::logits:
      case Role::second:
      case Role::gradient:
        return joined(rows, axes_from(arrays[Role::logits].value(), rows.size()));
      case Role::indices:
      case Role::picks:
      case Role::pick_cotangent:
        return joined(rows, axes_from(arrays[Role::indices].value(), rows.size()));
      case Role::statistics: return joined(rows, std::array{statistics_of(is_.settings.loss)});
      default: return rows;
    }
  }

  // Brings the small arrays into the layouts that the plan takes.
  void execute(const Arrays& inputs, const Arrays& outputs, const Backend& backend) const {
    const mx::Shape rows = rows_of(inputs);
    const LossArrays given = unpack(inputs, is_.inputs);
    LossArrays arrays = given;
    LossJob job{is_.settings, {}, is_.of == Role::second};
    for (const Role role : is_.inputs) {
      mx::array& a = arrays[role].value();
      if (role == Role::temperature) {
        a = internals::with_shape(a, joined(a.shape(), std::vector(rows.size() - is_.batch, 1)));
      }
      const bool many_axes = a.ndim() > rows.size() + 1;
      if (slot_of(role) >= kSlots || many_axes) {
        const mx::Dtype dtype = role == Role::indices ? a.dtype() : loss_dtype(given);
        a = row_major(a, shape_of(role, rows, given), dtype, backend);
      }
      if (many_axes) {
        const size_t picks = a.size() / volume(broadcast_dims(rows, {}));
        if (picks > INT32_MAX) fail(is_.op, "A row has ", picks, " indices; the most is 2^31 - 1.");
        a = internals::with_shape(a, joined(rows, std::array{static_cast<int>(picks)}));
      }
      job.arrays[role] = &a;
    }
    for (size_t i = 0; i < outputs.size(); ++i) job.arrays[is_.outputs[i]] = &outputs[i];
    plan_rows(job, rows);
    backend.execute(job);
  }
};

class RowLossGradient final : public LossPrimitive {
 public:
  using LossPrimitive::LossPrimitive;

  [[nodiscard]] const char* name() const override { return "RowLossGradient"; }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    return inputs[is_.of == Role::second ? 1 : 0].dtype();
  }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    return jvp_through(decomposition(), primals, tangents, argnums);
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    return vjp_through(decomposition(), primals, cotangents, argnums);
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    const Signature& that = static_cast<const RowLossGradient&>(other).is_;
    return is_.settings == that.settings && is_.inputs == that.inputs && is_.of == that.of &&
           is_.batch == that.batch;
  }

  Arrays batched(Arrays inputs) override {
    return {apply_new<RowLossGradient>(std::move(inputs), stream(), with_batch())};
  }

  Decomposition decomposition() {
    return [this](const Arrays& inputs) -> Arrays {
      const mx::array gradient =
          decomposed_gradient(is_.settings, unpack(inputs, is_.inputs), is_.of, stream());
      return {mx::astype(gradient, output_dtype(inputs, 0), stream())};
    };
  }
};

class RowLoss final : public LossPrimitive {
 public:
  using LossPrimitive::LossPrimitive;

  [[nodiscard]] const char* name() const override { return "RowLoss"; }

  // If only the indices are mapped, the batch is more picks from the same pass over the logits.
  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    const auto mapped = std::ranges::max_element(axes) - axes.begin();
    if (std::ranges::count(axes, -1) + 1 != std::ssize(axes) ||
        is_.inputs[mapped] != Role::indices) {
      return Primitive::vmap(inputs, axes);
    }
    const mx::Stream s = stream();
    Arrays moved = inputs;
    moved[mapped] = mx::moveaxis(inputs[mapped], axes[mapped], -1, s);
    Arrays outputs = apply(moved);
    const int last = static_cast<int>(moved[mapped].ndim()) - 1;
    outputs[1] = batch_first(outputs[1], last, 0, s);
    // MLX misplaces a result that a rule calls unmapped, so the others are views with the batch.
    const int pick_axes = last + 1 - static_cast<int>(outputs[0].ndim());
    const mx::array like = insert_axes(outputs[1], {-1 - pick_axes}, s);
    outputs[0] = broadcast_like_outer(outputs[0], like, pick_axes, s);
    if (outputs.size() > 2) outputs[2] = broadcast_like_outer(outputs[2], outputs[1], pick_axes, s);
    return {outputs, std::vector(outputs.size(), 0)};
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    return loss_dtype(unpack(inputs, is_.inputs));
  }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    LossArrays moves;
    for (size_t k = 0; k < argnums.size(); ++k) moves[is_.inputs[argnums[k]]] = tangents[k];
    const LossArrays results = unpack(apply(primals), is_.outputs);
    return pack(
        decomposed_tangents(is_.settings, unpack(primals, is_.inputs), results, moves, stream()),
        is_.outputs);
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) override {
    const mx::Stream s = stream();
    LossArrays arrays = unpack(primals, is_.inputs);
    // They only remember the logits, through which the gradient is differentiated.
    arrays[Role::statistics] = without_gradient(outputs[0], s);
    if (is_.outputs.back() == Role::summary) arrays[Role::summary_cotangent] = cotangents.back();
    if (is_.outputs[1] == Role::picks && cotangents[1]) {
      arrays[Role::picks] = without_gradient(outputs[1], s);
      arrays[Role::pick_cotangent] = cotangents[1];
    } else {
      arrays[Role::indices].reset();
    }
    Signature backward = {is_.op, is_.settings, roles_in(arrays), {Role::gradient}, {}, is_.batch};
    Arrays results;
    for (const int i : argnums) {
      backward.of = is_.inputs[i];
      const bool has_kernel = backward.of != Role::temperature;
      const mx::array gradient =
          has_kernel ? apply_new<RowLossGradient>(pack(arrays, backward.inputs), s, backward)
                     : decomposed_gradient(is_.settings, arrays, backward.of, s);
      results.push_back(has_kernel && is_.batch == 0 ? gradient
                                                     : sum_like(gradient, primals[i], s));
    }
    return results;
  }

  Arrays batched(Arrays inputs) override {
    return std::make_shared<RowLoss>(stream(), with_batch())->apply(std::move(inputs));
  }
};

}  // namespace

mx::Dtype loss_dtype(const LossArrays& arrays) {
  const auto is_wide = [&](Role role) {
    return arrays[role] && arrays[role].value().dtype() == mx::float64;
  };
  return is_wide(Role::logits) || is_wide(Role::second) ? mx::float64 : mx::float32;
}

LossArrays read_rows(const char* op, const LossSettings& settings, const LossArrays& inputs,
                     bool with_summary, mx::Stream stream) {
  Signature forward = {op, settings, roles_in(inputs), {Role::statistics}};
  if (inputs[Role::indices]) forward.outputs.push_back(Role::picks);
  if (with_summary) forward.outputs.push_back(Role::summary);
  return unpack(std::make_shared<RowLoss>(stream, forward)->apply(pack(inputs, forward.inputs)),
                forward.outputs);
}

}  // namespace ax
