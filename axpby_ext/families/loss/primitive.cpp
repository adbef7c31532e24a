#include "families/loss/primitive.h"

#include <algorithm>

#include "core/batching.h"
#include "core/decomposition.h"
#include "core/strides.h"
#include "families/loss/cpu.h"
#include "families/loss/gpu.h"
#include "families/loss/gradient.h"
#include "mlx/ops.h"
#include "mlx/transforms.h"
#include "runtime/backend.h"

namespace ax {
namespace {

using Roles = std::vector<Role>;

Roles roles_in(const LossArrays& arrays) {
  Roles roles;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays.at(i)) roles.push_back(static_cast<Role>(i));
  }
  return roles;
}

Arrays pack(const LossArrays& arrays, const Roles& roles) {
  Arrays packed;
  for (const Role role : roles) packed.push_back(arrays[role].value());
  return packed;
}

LossArrays unpack(const Arrays& packed, const Roles& roles) {
  LossArrays arrays;
  for (size_t i = 0; i < roles.size(); ++i) arrays[roles[i]] = packed[i];
  return arrays;
}

Role cotangent_of(Role output) {
  return output == Role::picks ? Role::pick_cotangent : Role::summary_cotangent;
}

void make_row_major(std::optional<mx::array>& array, mx::Stream stream) {
  if (array) array = mx::contiguous(*array, false, stream);
}

mx::array gradient_of(const LossSettings& settings, LossArrays arrays, Role of, mx::Stream stream);

class LossPrimitive : public Primitive {
 public:
  LossPrimitive(mx::Stream stream, const LossSettings& settings, Roles inputs, Roles outputs,
                Role of)
      : Primitive(stream),
        settings_(settings),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        of_(of) {}

  [[nodiscard]] bool is_equivalent(const mx::Primitive& other) const final {
    const auto& that = static_cast<const LossPrimitive&>(other);
    return settings_ == that.settings_ && inputs_ == that.inputs_ && outputs_ == that.outputs_ &&
           of_ == that.of_;
  }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) final {
    const LossArrays arrays = unpack(inputs, inputs_);
    std::vector<mx::Shape> shapes;
    for (const Role role : outputs_) {
      mx::Shape shape = arrays[role == Role::picks ? Role::indices : Role::logits].value().shape();
      if (role == Role::statistics) shape.back() = statistics_of(settings_.loss);
      if (role == Role::summary) shape.pop_back();
      shapes.push_back(std::move(shape));
    }
    return shapes;
  }

 protected:
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) final {
    LossJob job{settings_, {}, of_ == Role::second};
    for (size_t i = 0; i < inputs.size(); ++i) job.arrays[inputs_[i]] = &inputs[i];
    for (size_t i = 0; i < outputs.size(); ++i) {
      mx::array& out = outputs[i];
      // Only the logits and the second array are read in step with the gradient's writes.
      const std::span donors(inputs.data(), outputs_[i] != Role::gradient ? 0
                                            : inputs_[1] == Role::second  ? 2
                                                                          : 1);
      // A GPU's threads write as they read. The CPU's panels are written row by row.
      const bool like_logits = outputs_[i] == Role::gradient && backend.is_gpu();
      backend.allocate_or_reuse(
          out, output_strides(out.shape(), {like_logits ? &inputs[0] : nullptr}), donors);
      job.arrays[outputs_[i]] = &out;
    }
    if (inputs[0].size() == 0) return;
    plan_rows(job);
    backend.execute(job);
  }

  // Every input with the mapped axis first.
  LossArrays batch(const Arrays& inputs, const std::vector<int>& axes) {
    if (!is_any_mapped(axes)) return unpack(inputs, inputs_);
    Arrays batched = batch_first(inputs, axes, stream());
    const int size = batched[std::ranges::max_element(axes) - axes.begin()].shape(0);
    for (mx::array& input : batched) {
      mx::Shape shape = input.shape();
      shape[0] = size;
      input = mx::broadcast_to(input, shape, stream());
    }
    return unpack(batched, inputs_);
  }

  static std::pair<Arrays, std::vector<int>> along_first(Arrays outputs,
                                                         const std::vector<int>& axes) {
    std::vector<int> out_axes(outputs.size(), is_any_mapped(axes) ? 0 : -1);
    return {std::move(outputs), std::move(out_axes)};
  }

  LossSettings settings_;
  Roles inputs_;
  Roles outputs_;
  Role of_;  // whose gradient is the output, if one is
};

class RowLoss final : public LossPrimitive {
 public:
  using LossPrimitive::LossPrimitive;

  [[nodiscard]] const char* name() const override { return "RowLoss"; }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) override {
    LossArrays arrays = unpack(primals, inputs_);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs_[i] != Role::summary) arrays[outputs_[i]] = outputs[i];
      if (outputs_[i] != Role::statistics) arrays[cotangent_of(outputs_[i])] = cotangents[i];
    }
    Arrays gradients;
    for (const int i : argnums) {
      gradients.push_back(gradient_of(settings_, arrays, inputs_[i], stream()));
    }
    return gradients;
  }

  // The gradients are linear in the cotangents, and this is their transpose.
  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override {
    const LossArrays arrays = unpack(primals, inputs_);
    const mx::Dtype dtype = loss_dtype(arrays);
    Arrays zeros;
    for (const mx::Shape& shape : output_shapes(primals))
      zeros.push_back(mx::zeros(shape, dtype, stream()));
    Arrays directions;
    for (const mx::array& tangent : tangents)
      directions.push_back(mx::astype(tangent, dtype, stream()));
    const auto gradients = [&](const Arrays& cotangents) {
      LossArrays all = arrays;
      for (size_t i = 1; i < outputs_.size(); ++i) all[cotangent_of(outputs_[i])] = cotangents[i];
      Arrays results;
      for (const int i : argnums)
        results.push_back(decomposed_gradient(settings_, all, inputs_[i], stream()));
      return results;
    };
    return mx::vjp(gradients, zeros, directions).second;
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    const bool with_summary = outputs_.back() == Role::summary;
    return along_first(
        pack(read_rows(settings_, batch(inputs, axes), with_summary, stream()), outputs_), axes);
  }
};

class RowLossGradient final : public LossPrimitive {
 public:
  using LossPrimitive::LossPrimitive;

  [[nodiscard]] const char* name() const override { return "RowLossGradient"; }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& /*outputs*/) override {
    return vjp_through(decomposition(), primals, cotangents, argnums);
  }

  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override {
    return jvp_through(decomposition(), primals, tangents, argnums);
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    LossArrays arrays = batch(inputs, axes);
    for (const Role role : {Role::statistics, Role::picks}) make_row_major(arrays[role], stream());
    return along_first({gradient_of(settings_, arrays, of_, stream())}, axes);
  }

 private:
  // It has no use for the statistics and the picks, which only remember the logits.
  Decomposition decomposition() {
    return [this](const Arrays& inputs) -> Arrays {
      const LossArrays arrays = unpack(inputs, inputs_);
      const mx::array gradient = decomposed_gradient(settings_, arrays, of_, stream());
      return {mx::astype(gradient, arrays[of_].value().dtype(), stream())};
    };
  }
};

mx::array gradient_of(const LossSettings& settings, LossArrays arrays, Role of, mx::Stream stream) {
  make_row_major(arrays[Role::summary_cotangent], stream);
  const Roles roles = roles_in(arrays);
  const mx::array& like = arrays[of].value();
  return mx::array(
      like.shape(), like.dtype(),
      std::make_shared<RowLossGradient>(stream, settings, roles, Roles{Role::gradient}, of),
      pack(arrays, roles));
}

}  // namespace

mx::Dtype loss_dtype(const LossArrays& arrays) {
  const auto is_wide = [&](Role role) {
    return arrays[role] && arrays[role].value().dtype() == mx::float64;
  };
  return is_wide(Role::logits) || is_wide(Role::second) ? mx::float64 : mx::float32;
}

LossArrays read_rows(const LossSettings& settings, const LossArrays& inputs, bool with_summary,
                     mx::Stream stream) {
  const Roles roles = roles_in(inputs);
  Arrays arrays = pack(inputs, roles);
  for (mx::array& array : arrays) array = without_gradient_if_integer(array, stream);
  Roles outputs = {Role::statistics};
  if (inputs[Role::indices]) outputs.push_back(Role::picks);
  if (with_summary) outputs.push_back(Role::summary);
  const auto primitive = std::make_shared<RowLoss>(stream, settings, roles, outputs, Role::count);
  const std::vector<mx::Dtype> dtypes(outputs.size(), loss_dtype(inputs));
  return unpack(mx::array::make_arrays(primitive->output_shapes(arrays), dtypes, primitive, arrays),
                outputs);
}

}  // namespace ax
