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

mx::array sums_by_expert(const mx::array& a, const mx::array& b, const mx::array& experts,
                         int count, mx::Stream stream);

// Its inputs are a job's slots, and then the rows' experts.
class GroupedMatmul final : public ExpertPrimitive {
 public:
  GroupedMatmul(mx::Stream stream, std::optional<Quantization> format, int sums)
      : ExpertPrimitive(stream), format_(format), sums_(sums) {}

  [[nodiscard]] const char* name() const override { return "GroupedMatmul"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const Arrays operands = operands_of(inputs);
    const mx::array& left = inputs[kLeftSlot];
    const mx::array& right = inputs[kRightSlot];
    if (left.ndim() != 2 || right.ndim() != (sums_rows() ? 2 : 3) || left.size() == 0 ||
        inputs.back().shape() != mx::Shape{left.shape(sums_rows() ? 1 : 0)}) {
      fail(kOp, "The rows do not match their indices.");
    }
    const int columns = (format_ ? quantized_shape("gather_qmm", operands, *format_)
                                 : product_shape(kOp, "a", left.shape(), "b", right.shape()))
                            .back();
    if (sums_rows()) return {{sums_, left.shape(0), columns}};
    return {{left.shape(0), columns}};
  }

 private:
  static Arrays operands_of(const Arrays& inputs) { return {inputs.begin(), inputs.end() - 1}; }

  [[nodiscard]] bool sums_rows() const { return sums_ > 0; }

  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    if (!format_) return mx::result_type(inputs[kLeftSlot], inputs[kRightSlot]);
    if (format_->mode != QuantizationMode::affine) return inputs[kLeftSlot].dtype();
    return mx::result_type(inputs[kLeftSlot], inputs[kScalesSlot], inputs[kBiasesSlot]);
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    const auto& that = static_cast<const GroupedMatmul&>(other);
    return format_ == that.format_ && sums_ == that.sums_;
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    mx::array& out = outputs[0];
    if (out.size() == 0 || !backend.is_gpu()) backend.allocate(out);
    if (out.size() == 0) return;
    GroupedJob job = {{{}, format_}, sums_rows(), &inputs.back()};
    for (size_t i = 0; i + 1 < inputs.size(); ++i) job.product.arrays.at(i) = &inputs[i];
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
    const mx::array& experts = primals.back();
    const mx::array& left = primals[kLeftSlot];
    const mx::array& right = primals[kRightSlot];
    if (sums_rows()) {
      if (slot == kRightSlot) return grouped_product({transposed(left), g}, {}, experts, s);
      return transposed(grouped_product({right, transposed(g)}, {}, experts, s));
    }
    if (!format_) {
      if (slot == kLeftSlot) return grouped_product({g, transposed(right)}, {}, experts, s);
      // A layer's weight is [E, N, K], and its gradient is laid out alike.
      return transposed(sums_by_expert(g, left, experts, right.shape(0), s));
    }
    Arrays operands = operands_of(primals);
    Quantization format = *format_;
    if (slot == kLeftSlot) {
      operands[kLeftSlot] = g;
      format.transpose = !format.transpose;
      return grouped_product(operands, format, experts, s);
    }
    const mx::array x = mx::astype(left, mx::float32, s);
    const mx::array of_weight = format.transpose ? sums_by_expert(g, x, experts, right.shape(0), s)
                                                 : sums_by_expert(x, g, experts, right.shape(0), s);
    return gradient_of_table(operands, slot, of_weight, format, s);
  }

  std::optional<Quantization> format_;
  int sums_;  // the number of experts if it sums over their rows, and otherwise 0
};

// [E, K, N] from a[R, K] and b[R, N].
mx::array sums_by_expert(const mx::array& a, const mx::array& b, const mx::array& experts,
                         int count, mx::Stream stream) {
  return apply_new<GroupedMatmul>({mx::transpose(a, stream), b, experts}, stream, std::nullopt,
                                  count);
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
                          const mx::array& experts, mx::Stream stream) {
  inputs.push_back(experts);
  return apply_new<GroupedMatmul>(std::move(inputs), stream, format, 0);
}

mx::array sum_rows(const mx::array& table, const mx::array& places, const mx::array& owners,
                   mx::Stream stream) {
  return apply_new<SumRows>({table, places, owners}, stream);
}

}  // namespace ax
