#include "families/matmul/low_rank.h"

#include <algorithm>
#include <utility>

#include "core/checks.h"
#include "core/decomposition.h"
#include "core/dtypes.h"
#include "core/internals/arrays.h"
#include "core/internals/tracing.h"
#include "core/limits.h"
#include "core/operand.h"
#include "families/matmul/gpu.h"
#include "families/matmul/op.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {

// Of one factor's multiplications. Beyond this, tensor cores save more time than the host loses.
AX_LIMIT(max_low_rank_work, 256 << 20)

namespace {

constexpr const char* kOp = "lora";

// The inputs. For the gradients, the cotangent takes the place of the base.
enum Input : uint8_t { kX, kBase, kA, kB };

// One threadgroup sums over all rows, and more would leave the rest of the GPU waiting for it.
constexpr size_t kMostRows = 32768;

bool kernels_take(const Arrays& inputs) {
  const auto is_float = [](const mx::array& each) {
    return each.size() > 0 && each.ndim() > 1 && each.shape(-1) % gpu::kLowRankRun == 0 &&
           is_inexact(each) && float_domain(each.dtype()) == Type::f32;
  };
  if (!std::ranges::all_of(inputs, is_float)) return false;
  const mx::array& a = inputs[kA];
  const mx::array& b = inputs[kB];
  mx::Shape result = inputs[kX].shape();
  const int depth = std::exchange(result.back(), b.shape(-1));
  return inputs[kBase].shape() == result && a.shape() == mx::Shape{depth, b.shape(0)} &&
         b.ndim() == 2 && a.dtype() == b.dtype() && b.shape(0) <= gpu::kMostRank;
}

// What both have in common. Every transform but the first gradient goes through float32 matmuls.
class LowRankPrimitive : public Primitive {
 public:
  LowRankPrimitive(mx::Stream stream, double scale) : Primitive(stream), scale_(scale) {}

 protected:
  // Under vmap, the inputs have batch axes in front.
  [[nodiscard]] virtual Arrays decomposed(const Arrays& inputs) = 0;

  [[nodiscard]] Decomposition decomposition() {
    return [this](const Arrays& inputs) { return decomposed(inputs); };
  }

  [[nodiscard]] mx::array product(const mx::array& a, const mx::array& b, double factor = 1) {
    return apply_matmul(kOp, mx::astype(a, mx::float32, stream()), b, {}, factor, 0, stream());
  }

  static void check_shapes(const Arrays& inputs) {
    if (!kernels_take(inputs)) fail(kOp, "Its kernels follow the shapes, which have changed.");
  }

  [[nodiscard]] LowRankJob job_for(const Arrays& inputs) const {
    return {&inputs[kX], &inputs[kBase], &inputs[kA], &inputs[kB], scale_};
  }

  double scale_;

 private:
  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) final {
    return jvp_through(decomposition(), primals, tangents, argnums);
  }

  [[nodiscard]] int core_rank(size_t /*input*/, int /*rank*/) const final { return 2; }

  Arrays batched(Arrays inputs) final {
    share_batch(inputs, inputs);
    return decomposed(inputs);
  }
};

// The gradients of a and b, and if asked for that of x. It computes x @ a again, so the forward
// pass keeps nothing.
class LowRankGradient final : public LowRankPrimitive {
 public:
  LowRankGradient(mx::Stream stream, double scale, bool of_x)
      : LowRankPrimitive(stream, scale), inputs_({kA, kB}) {
    if (of_x) inputs_.push_back(kX);
  }

  [[nodiscard]] const char* name() const override { return "LowRankGradient"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    check_shapes(inputs);
    std::vector<mx::Shape> shapes;
    shapes.reserve(inputs_.size());
    for (const Input i : inputs_) shapes.push_back(inputs[i].shape());
    return shapes;
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t output) const override {
    return inputs[inputs_[output]].dtype();
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    for (mx::array& out : outputs) backend.allocate(out);
    gpu::run_backward(job_for(inputs), outputs, backend.gpu_queue());
  }

  [[nodiscard]] Arrays decomposed(const Arrays& inputs) override {
    const mx::Stream s = stream();
    const auto transposed = [&](const mx::array& each) { return mx::swapaxes(each, -1, -2, s); };
    const mx::array& x = inputs[kX];
    const mx::array& g = inputs[kBase];
    const mx::array of_down = product(g, transposed(inputs[kB]), scale_);
    Arrays found = {product_like(kOp, transposed(x), of_down, 1, inputs[kA], s),
                    product_like(kOp, transposed(product(x, inputs[kA])), g, scale_, inputs[kB], s),
                    mx::astype(product(of_down, transposed(inputs[kA])), x.dtype(), s)};
    // Under vmap, the factors have been given the rows' batch axes, with a length of 1.
    for (size_t i = 0; i < 2; ++i) {
      if (found[i].ndim() > 3) found[i] = mx::flatten(found[i], 0, -3, s);
    }
    return {found.begin(), found.begin() + std::ssize(inputs_)};
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    return vjp_through(decomposition(), primals, cotangents, argnums);
  }

  std::vector<Input> inputs_;  // of each output
};

class LowRankUpdate final : public LowRankPrimitive {
 public:
  using LowRankPrimitive::LowRankPrimitive;

  [[nodiscard]] const char* name() const override { return "LowRankUpdate"; }

  [[nodiscard]] bool is_matmul() const override { return true; }

  [[nodiscard]] bool is_addend(size_t input) const override { return input == kBase; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    check_shapes(inputs);
    return {inputs[kBase].shape()};
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const override {
    return inputs[kBase].dtype();
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    return same_bits(std::array{scale_},
                     std::array{static_cast<const LowRankUpdate&>(other).scale_});
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    const gpu::Queue queue = backend.gpu_queue();
    mx::array& out = outputs[0];
    backend.allocate_or_reuse(out, internals::row_major_strides(out.shape()), {&inputs[kBase], 1},
                              [&](const mx::array& a) { return gpu::is_packed(a, queue); });
    gpu::run(job_for(inputs), out, queue);
  }

  [[nodiscard]] Arrays decomposed(const Arrays& inputs) override {
    const mx::Stream s = stream();
    const mx::array sum =
        apply_matmul(kOp, product(inputs[kX], inputs[kA]), inputs[kB], inputs[kBase], scale_, 1, s);
    return {mx::astype(sum, inputs[kBase].dtype(), s)};
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    const mx::array& g = cotangents[0].value();
    const Arrays made = std::make_shared<LowRankGradient>(stream(), scale_, argnums[0] == kX)
                            ->apply({primals[kX], g, primals[kA], primals[kB]});
    Arrays found;
    for (const int i : argnums) found.push_back(i == kBase ? g : made[i == kX ? 2 : i - kA]);
    return found;
  }
};

}  // namespace

std::optional<mx::array> low_rank_update(const mx::array& x, const mx::array& base,
                                         const mx::array& a, const mx::array& b, double scale,
                                         mx::Stream stream) {
  Arrays inputs = {x, base, a, b};
  if (!has_matmul_kernels(stream) || !kernels_take(inputs) ||
      !internals::has_fixed_shape(x, stream) || x.size() / x.shape(-1) > kMostRows ||
      std::cmp_greater(std::max(x.size(), base.size()) * a.shape(1), limits::max_low_rank_work)) {
    return {};
  }
  return apply_new<LowRankUpdate>(std::move(inputs), stream, scale);
}

}  // namespace ax
