#include "families/matmul/quantized.h"

#include <algorithm>

#include "core/axes.h"
#include "core/checks.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/broadcast.h"
#include "mlx/ops.h"

namespace ax {
namespace {

constexpr const char* kOp = "quantized_matmul";

// The weight for scales of 1 and biases of 0.
mx::array codes_of(const Arrays& inputs, const Quantization& format, mx::Stream s) {
  const mx::Shape& groups = inputs[kScalesSlot].shape();
  return mx::dequantize(inputs[kRightSlot], mx::ones(groups, s), mx::zeros(groups, s),
                        format.group_size, format.bits, format.mode_name(), {}, {}, s);
}

class QuantizedMatmul final : public MatmulPrimitive {
 public:
  QuantizedMatmul(mx::Stream stream, Quantization format)
      : MatmulPrimitive(stream, kOp), format_(format) {}

  [[nodiscard]] const char* name() const override { return "DequantizingMatmul"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    return {quantized_shape(kOp, inputs, format_)};
  }

 private:
  [[nodiscard]] MatmulJob settings() const override { return {{}, format_}; }

  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    if (format_.mode != QuantizationMode::affine) return inputs[kLeftSlot].dtype();
    return mx::result_type(inputs[kLeftSlot], inputs[kScalesSlot], inputs[kBiasesSlot]);
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    return format_ == static_cast<const QuantizedMatmul&>(other).format_;
  }

  // A weight's tables share their batch, whichever of them is mapped.
  Arrays batched(Arrays inputs) override {
    const auto tables = std::span(inputs).subspan(kRightSlot);
    share_batch(tables, tables);
    return apply(std::move(inputs));
  }

  // The result is linear in x, and linear in the scales and biases together.
  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    const mx::Dtype dtype = output_dtype(primals, 0);
    Arrays of_x = primals;
    Arrays of_tables = primals;
    for (size_t i = kScalesSlot; i < primals.size(); ++i)
      of_tables[i] = zeros_view(primals[i], stream());
    for (size_t k = 0; k < argnums.size(); ++k)
      (argnums[k] == kLeftSlot ? of_x : of_tables)[argnums[k]] = tangents[k];
    if (argnums.back() == kLeftSlot) return {mx::astype(apply(of_x)[0], dtype, stream())};
    if (argnums[0] != kLeftSlot) return {mx::astype(apply(of_tables)[0], dtype, stream())};
    return {axpby(apply(of_x)[0], apply(of_tables)[0], 1.0, 1.0, dtype, stream())};
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    const mx::Stream s = stream();
    const mx::array& g = cotangents[0].value();
    std::optional<mx::array> of_weight;
    Arrays found;
    for (const int i : argnums) {
      if (i == kLeftSlot) {
        Arrays inputs = primals;
        inputs[kLeftSlot] = g;
        Quantization back = format_;
        back.transpose = !back.transpose;
        const mx::array gradient = quantized_product(inputs, back, s);
        found.push_back(primals[kRightSlot].ndim() == 2
                            ? mx::astype(gradient, primals[i].dtype(), s)
                            : sum_like(gradient, primals[i], s));
        continue;
      }
      if (!of_weight) of_weight = gradient_of_weight(primals, g);
      found.push_back(gradient_of_table(primals, i, *of_weight, format_, s));
    }
    return found;
  }

  // In float32, for the sums over its groups.
  mx::array gradient_of_weight(const Arrays& primals, const mx::array& g) {
    const mx::Stream s = stream();
    const mx::array x = mx::astype(primals[kLeftSlot], mx::float32, s);
    const mx::array& rows = format_.transpose ? g : x;
    const mx::array& columns = format_.transpose ? x : g;
    return product_like(kOp, mx::swapaxes(rows, -1, -2, s), columns, 1,
                        codes_of(primals, format_, s), s);
  }

  Quantization format_;
};

}  // namespace

mx::Shape quantized_shape(const char* op, const Arrays& inputs, const Quantization& format) {
  const mx::array& w = inputs[kRightSlot];
  if (w.ndim() < 2) fail(op, "w must have at least two axes, got shape ", describe(w.shape()), ".");
  const int64_t columns = format.columns_of(w);
  if (columns * format.bits != int64_t{w.shape(-1)} * 32 || columns % format.group_size != 0 ||
      columns > INT32_MAX) {
    fail(op, "w of shape ", describe(w.shape()), " does not hold whole groups of ",
         format.group_size, " values of ", format.bits, " bits.");
  }
  mx::Shape shape = w.shape();
  shape.back() = static_cast<int>(columns / format.group_size);
  for (size_t i = kScalesSlot; i < inputs.size(); ++i) {
    if (inputs[i].shape() == shape) continue;
    fail(op, i == kScalesSlot ? "scales" : "biases", " must have the shape ", describe(shape),
         " for w of shape ", describe(w.shape()), ", ", format.bits, " bits and groups of ",
         format.group_size, ", got ", describe(inputs[i].shape()), ".");
  }
  shape.back() = static_cast<int>(columns);
  if (format.transpose) std::swap(shape.back(), shape[shape.size() - 2]);
  return product_shape(op, "x", inputs[kLeftSlot].shape(),
                       format.transpose ? "the transposed weight" : "the weight", shape);
}

mx::array gradient_of_table(const Arrays& inputs, int slot, const mx::array& of_weight,
                            const Quantization& format, mx::Stream s) {
  const mx::array terms =
      slot == kBiasesSlot ? of_weight : mx::multiply(of_weight, codes_of(inputs, format, s), s);
  const mx::array groups = mx::unflatten(terms, -1, {inputs[slot].shape(-1), format.group_size}, s);
  return mx::astype(mx::sum(groups, -1, false, s), inputs[slot].dtype(), s);
}

mx::array quantized_product(Arrays inputs, const Quantization& format, mx::Stream stream) {
  return apply_new<QuantizedMatmul>(std::move(inputs), stream, format);
}

}  // namespace ax
