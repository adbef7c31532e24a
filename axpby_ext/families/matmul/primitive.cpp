#include "families/matmul/primitive.h"

#include <algorithm>

#include "core/checks.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/broadcast.h"
#include "families/matmul/cpu.h"
#include "families/matmul/gpu.h"
#include "graph/nodes.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {
namespace {

mx::Shape batch_of(const mx::Shape& shape) { return {shape.begin(), shape.end() - 2}; }

// `a`, broadcast to the batch, with the batch axes `summed` merged into `axis`, which is -2 or -1.
// It is a view wherever the strides allow.
mx::array merge_into(const mx::array& a, int axis, const mx::Shape& batch, const Axes& summed,
                     mx::Stream stream) {
  const int rank = static_cast<int>(batch.size()) + 2;
  mx::Shape whole = batch;
  whole.insert(whole.end(), {a.shape(-2), a.shape(-1)});
  std::vector<int> order;
  mx::Shape merged;
  for (const int kept : last_axes(rank)) {
    if (std::ranges::binary_search(summed, kept + 2)) continue;
    merged.push_back(whole[rank + kept]);
    for (const int each : kept == axis ? summed : Axes{}) {
      order.push_back(rank + each - 2);
      merged.back() *= whole[order.back()];
    }
    order.push_back(rank + kept);
  }
  return mx::reshape(mx::transpose(mx::broadcast_to(a, whole, stream), order, stream), merged,
                     stream);
}

class Matmul final : public MatmulPrimitive {
 public:
  Matmul(mx::Stream stream, const char* op, double alpha, double beta)
      : MatmulPrimitive(stream, op), alpha_(alpha), beta_(beta) {}

  [[nodiscard]] const char* name() const override { return "TiledMatmul"; }

  [[nodiscard]] bool is_addend(size_t input) const override { return input == kAddendSlot; }

  // Only under vmap does the addend have batch axes that the product lacks.
  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const mx::Shape shape = product_shape(op_, "a", inputs[0].shape(), "b", inputs[1].shape());
    if (inputs.size() == 2) return {shape};
    const mx::Shape& added = inputs[kAddendSlot].shape();
    const mx::Shape both = check_broadcast(op_, "c", added, "a @ b", shape);
    if (!std::equal(shape.end() - 2, shape.end(), both.end() - 2))
      fail(op_, "c of shape ", describe(added), " does not broadcast to ", describe(shape), ".");
    return {both};
  }

 private:
  [[nodiscard]] MatmulJob settings() const override { return {{}, {}, alpha_, beta_}; }

  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    return mx::result_type(inputs);
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    const auto& that = static_cast<const Matmul&>(other);
    return same_bits(std::array{alpha_, beta_}, std::array{that.alpha_, that.beta_});
  }

  // Two transposes of a weight would be two more primitives for each layer.
  mx::array transposed(const mx::array& a) {
    const bool is_transpose = graph::kind_of(a) == graph::Kind::transpose &&
                              graph::permutation_of(a) == std::vector{1, 0};
    return is_transpose ? a.inputs()[0] : mx::swapaxes(a, -1, -2, stream());
  }

  // Each term is the addend of the next.
  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    const mx::Stream s = stream();
    const mx::Dtype dtype = output_dtype(primals, 0);
    if (argnums[0] == kAddendSlot)
      return {broadcast_like(scale(tangents[0], beta_, dtype, s), apply(primals)[0], s)};
    std::optional<mx::array> sum;
    if (primals.size() > kAddendSlot)
      sum = argnums.back() == kAddendSlot ? tangents.back() : zeros_view(primals[kAddendSlot], s);
    for (size_t k = 0; k < argnums.size() && argnums[k] != kAddendSlot; ++k) {
      Arrays moved = primals;
      moved[argnums[k]] = tangents[k];
      sum = apply_matmul(op_, moved[0], moved[1], sum, alpha_, k == 0 ? beta_ : 1, s);
    }
    return {mx::astype(sum.value(), dtype, s)};
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    const mx::Stream s = stream();
    const mx::array& a = primals[kLeftSlot];
    const mx::array& b = primals[kRightSlot];
    const mx::array& g = cotangents[0].value();
    Arrays found;
    for (const int i : argnums) {
      if (i == kAddendSlot) {
        found.push_back(pull_back_product(primals[i], beta_, g, s));
      } else if (i == kLeftSlot) {
        found.push_back(product_like(op_, g, transposed(b), alpha_, a, s));
      } else if (graph::kind_of(b) == graph::Kind::transpose) {
        // b is a weight's transpose, so this lays the weight's gradient out as the weight is.
        found.push_back(transposed(product_like(op_, transposed(g), a, alpha_, transposed(b), s)));
      } else {
        found.push_back(product_like(op_, transposed(a), g, alpha_, b, s));
      }
    }
    return found;
  }

  double alpha_;
  double beta_;
};

}  // namespace

void MatmulPrimitive::evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) {
  mx::array& out = outputs[0];
  if (out.size() == 0 || !backend.is_gpu()) backend.allocate(out);
  if (out.size() == 0) return;
  MatmulJob job = settings();
  for (size_t i = 0; i < inputs.size(); ++i) job.arrays.at(i) = &inputs[i];
  job.arrays[kOutputSlot] = &out;
  backend.execute(job);
  // Beside a weight so large, an operand may be all the logits. MLX would hold it until the ops
  // that follow have run, and the backward pass would allocate on top of it.
  const bool in_parts = backend.is_gpu() && gpu::columns_in_part(job) < out.shape(-1);
  if (in_parts && backend.catch_up(false)) internals::drop_unread_inputs(inputs, 0, outputs);
}

mx::Shape product_shape(const char* op, const char* a_name, const mx::Shape& a, const char* b_name,
                        const mx::Shape& b) {
  if (a.back() != b[b.size() - 2]) {
    fail(op, a_name, " of shape ", describe(a), " and ", b_name, " of shape ", describe(b),
         " cannot be multiplied.");
  }
  mx::Shape shape =
      b.size() == 2 ? batch_of(a)
                    : check_broadcast(op, (a_name + std::string("'s batch")).c_str(), batch_of(a),
                                      (b_name + std::string("'s batch")).c_str(), batch_of(b));
  shape.insert(shape.end(), {a[a.size() - 2], b.back()});
  check_rank(op, "the result", shape);
  return shape;
}

mx::array apply_matmul(const char* op, const mx::array& a, const mx::array& b,
                       const std::optional<mx::array>& addend, double alpha, double beta,
                       mx::Stream stream) {
  if (!addend && alpha == 1) return apply_new<Matmul>({a, b}, stream, op, 1.0, 0.0);
  // MLX, which multiplies for a GPU, takes an alpha only beside an addend.
  return apply_new<Matmul>({a, b, addend.value_or(mx::array(0, a.dtype()))}, stream, op, alpha,
                           addend ? beta : 0.0);
}

mx::array product_like(const char* op, const mx::array& a, const mx::array& b, double alpha,
                       const mx::array& operand, mx::Stream s) {
  if (!has_fixed_shape(a, s) || !has_fixed_shape(b, s)) {
    const mx::array wide = mx::astype(a, mx::promote_types(a.dtype(), mx::float32), s);
    return sum_like(apply_matmul(op, wide, b, {}, alpha, 0, s), operand, s);
  }
  const mx::Shape batch = mx::broadcast_shapes(batch_of(a.shape()), batch_of(b.shape()));
  Axes summed;
  for (const int axis : last_axes(batch.size())) {
    const bool lacks = 2 - axis > std::ssize(operand.shape()) || operand.shape(axis - 2) == 1;
    if (lacks && batch[batch.size() + axis] != 1) summed.push_back(axis);
  }
  // As a longer depth, the batch is summed in float32 and has no result of its own.
  const mx::array found = summed.empty()
                              ? apply_matmul(op, a, b, {}, alpha, 0, s)
                              : apply_matmul(op, merge_into(a, -1, batch, summed, s),
                                             merge_into(b, -2, batch, summed, s), {}, alpha, 0, s);
  return mx::astype(mx::reshape(found, operand.shape(), s), operand.dtype(), s);
}

}  // namespace ax
