#include "families/matmul/grouped.h"

#include "core/checks.h"
#include "families/matmul/cpu.h"
#include "families/matmul/gpu.h"
#include "families/matmul/quantized.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {
namespace {

constexpr const char* kOp = "gather_mm";

class ExpertPrimitive : public Primitive {
 public:
  using Primitive::Primitive;

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& /*inputs*/,
                                           const std::vector<int>& /*axes*/) final {
    fail(kOp, "Experts have no vmap. Give the indices a batch axis instead.");
  }

 private:
  Arrays output_tangents(const Arrays& /*primals*/, const Arrays& /*tangents*/,
                         const std::vector<int>& /*argnums*/) final {
    fail(kOp, "Experts have no jvp. Use mx.vjp or mx.grad.");
  }
};

mx::array sums_by_expert(const mx::array& a, const mx::array& b, const Groups& groups,
                         mx::Stream stream);

// Its inputs are a job's slots, and then the groups.
class GroupedMatmul final : public ExpertPrimitive {
 public:
  GroupedMatmul(mx::Stream stream, std::optional<Quantization> format, bool sums_rows)
      : ExpertPrimitive(stream), format_(format), sums_rows_(sums_rows) {}

  [[nodiscard]] const char* name() const override { return "GroupedMatmul"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const Arrays operands = operands_of(inputs);
    const auto [experts, segments] = groups_of(inputs);
    const mx::array& left = inputs[kLeftSlot];
    const mx::array& right = inputs[kRightSlot];
    if (left.ndim() != 2 || right.ndim() != (sums_rows_ ? 2 : 3) || left.size() == 0 ||
        experts.shape() != mx::Shape{left.shape(sums_rows_ ? 1 : 0)} ||
        segments.shape() != mx::Shape{(sums_rows_ ? segments : right).shape(0), 2}) {
      fail(kOp, "The rows do not match their indices.");
    }
    const int columns = (format_ ? quantized_shape("gather_qmm", operands, *format_)
                                 : product_shape(kOp, "a", left.shape(), "b", right.shape()))
                            .back();
    if (sums_rows_) return {{segments.shape(0), left.shape(0), columns}};
    return {{left.shape(0), columns}};
  }

 private:
  static Arrays operands_of(const Arrays& inputs) { return {inputs.begin(), inputs.end() - 2}; }

  static Groups groups_of(const Arrays& inputs) { return {inputs.end()[-2], inputs.back()}; }

  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    if (!format_) return mx::result_type(inputs[kLeftSlot], inputs[kRightSlot]);
    if (format_->mode != QuantizationMode::affine) return inputs[kLeftSlot].dtype();
    return mx::result_type(inputs[kLeftSlot], inputs[kScalesSlot], inputs[kBiasesSlot]);
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    const auto& that = static_cast<const GroupedMatmul&>(other);
    return format_ == that.format_ && sums_rows_ == that.sums_rows_;
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    mx::array& out = outputs[0];
    if (out.size() == 0 || !backend.is_gpu()) backend.allocate(out);
    if (out.size() == 0) return;
    GroupedJob job = {{{}, format_}, sums_rows_, &inputs.end()[-2], &inputs.back()};
    for (size_t i = 0; i + 2 < inputs.size(); ++i) job.product.arrays.at(i) = &inputs[i];
    job.product.arrays[kOutputSlot] = &out;
    backend.execute(job);
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    Arrays found;
    for (const int i : argnums) {
      const mx::array gradient = gradient_of(i, primals, cotangents[0].value());
      found.push_back(mx::astype(gradient, primals[i].dtype(), stream()));
    }
    return found;
  }

  mx::array gradient_of(int slot, const Arrays& primals, const mx::array& g) {
    const mx::Stream s = stream();
    const auto transposed = [&](const mx::array& a) { return mx::swapaxes(a, -1, -2, s); };
    const Groups groups = groups_of(primals);
    const mx::array& left = primals[kLeftSlot];
    const mx::array& right = primals[kRightSlot];
    if (sums_rows_) {
      if (slot == kRightSlot) return grouped_product({transposed(left), g}, {}, groups, s);
      return transposed(grouped_product({right, transposed(g)}, {}, groups, s));
    }
    if (!format_) {
      if (slot == kLeftSlot) return grouped_product({g, transposed(right)}, {}, groups, s);
      // A layer's weight is [E, N, K], and its gradient is laid out alike.
      return transposed(sums_by_expert(g, left, groups, s));
    }
    Arrays operands = operands_of(primals);
    Quantization format = *format_;
    if (slot == kLeftSlot) {
      operands[kLeftSlot] = g;
      format.transpose = !format.transpose;
      return grouped_product(operands, format, groups, s);
    }
    const mx::array x = mx::astype(left, mx::float32, s);
    const mx::array of_weight =
        format.transpose ? sums_by_expert(g, x, groups, s) : sums_by_expert(x, g, groups, s);
    return gradient_of_table(operands, slot, of_weight, format, s);
  }

  std::optional<Quantization> format_;
  bool sums_rows_;
};

// [E, K, N] from a[R, K] and b[R, N].
mx::array sums_by_expert(const mx::array& a, const mx::array& b, const Groups& groups,
                         mx::Stream stream) {
  return apply_new<GroupedMatmul>({mx::transpose(a, stream), b, groups.experts, groups.segments},
                                  stream, std::nullopt, true);
}

class SumRows final : public ExpertPrimitive {
 public:
  using ExpertPrimitive::ExpertPrimitive;

  [[nodiscard]] const char* name() const override { return "SumRows"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const auto is_list = [](const mx::array& a) {
      return a.ndim() == 2 && a.size() > 0 && a.dtype() == mx::uint32;
    };
    if (inputs[0].ndim() != 2 || !is_list(inputs[1]) || !is_list(inputs[2]) ||
        inputs[2].shape(0) != inputs[0].shape(0)) {
      fail(kOp, "The rows do not match their indices.");
    }
    return {{inputs[1].shape(0), inputs[0].shape(1)}};
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    return inputs[0].dtype();
  }

  [[nodiscard]] bool equals(const Primitive& /*other*/) const override { return true; }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    backend.allocate(outputs[0]);
    if (outputs[0].size() > 0)
      backend.execute(RowSumJob{inputs.data(), &inputs[1], outputs.data()});
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& /*argnums*/, const Arrays& /*outputs*/) override {
    return {sum_rows(cotangents[0].value(), primals[2], primals[1], stream())};
  }
};

}  // namespace

mx::array grouped_product(Arrays inputs, const std::optional<Quantization>& format,
                          const Groups& groups, mx::Stream stream) {
  inputs.insert(inputs.end(), {groups.experts, groups.segments});
  return apply_new<GroupedMatmul>(std::move(inputs), stream, format, false);
}

mx::array sum_rows(const mx::array& table, const mx::array& places, const mx::array& owners,
                   mx::Stream stream) {
  return apply_new<SumRows>({table, places, owners}, stream);
}

}  // namespace ax
