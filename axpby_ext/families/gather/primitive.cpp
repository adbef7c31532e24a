#include "families/gather/primitive.h"

#include "core/batching.h"
#include "core/internals/arrays.h"
#include "core/shapes.h"
#include "families/gather/cpu.h"
#include "families/gather/gpu.h"
#include "families/gather/op_checks.h"
#include "families/reduce/op.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {
namespace {

// Its inputs are the table and the indices.
class TakeAlongAxis final : public Primitive {
 public:
  TakeAlongAxis(mx::Stream stream, IndexedAxis along, uint64_t fill)
      : Primitive(stream), along_(along), fill_(fill) {}

  static mx::array apply(const Arrays& inputs, IndexedAxis along, uint64_t fill,
                         mx::Stream stream) {
    const auto take = std::make_shared<TakeAlongAxis>(stream, along, fill);
    return {take->output_shapes(inputs)[0], inputs[0].dtype(), take, inputs};
  }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) override;

  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override {
    const bool moves = argnums[0] == 0 && is_inexact(primals[0]);
    const mx::array tangent = moves ? mx::astype(tangents[0], primals[0].dtype(), stream())
                                    : zeros_view(primals[0], stream());
    return {apply({tangent, primals[1]}, along_, 0, stream())};
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    if (!is_any_mapped(axes)) return {{apply(inputs, along_, fill_, stream())}, {-1}};
    const IndexedAxis along{along_.axis + 1, along_.flat, along_.clip};
    return {{apply(batch_first(inputs, axes, stream()), along, fill_, stream())}, {0}};
  }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    return {pick_shape(kTake, inputs[0].shape(), inputs[1].shape(), along_)};
  }

  [[nodiscard]] bool is_equivalent(const mx::Primitive& other) const override {
    const auto& that = static_cast<const TakeAlongAxis&>(other);
    return along_ == that.along_ && fill_ == that.fill_;
  }

  [[nodiscard]] const char* name() const override { return "TakeAlongAxis"; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    mx::array& out = outputs[0];
    backend.allocate_or_reuse(out, internals::row_major_strides(out.shape()), {&inputs[1], 1});
    if (out.size() == 0) return;
    GatherJob job{{&inputs[0], &inputs[1], &out, along_.clip}, fill_};
    plan_indexing(job, inputs[0].shape(), out.shape(), along_.axis);
    backend.execute(job);
  }

  IndexedAxis along_;
  uint64_t fill_;
};

// Its inputs are the table, the indices and the values, which have the indices' rank. Where the
// table has length 1 and the indices more, it sums, except on the first `batch` axes: vmap added
// those, and there all inputs broadcast.
class ScatterAddAlongAxis final : public Primitive {
 public:
  ScatterAddAlongAxis(mx::Stream stream, IndexedAxis along, int batch, bool from_zeros)
      : Primitive(stream), along_(along), batch_(batch), from_zeros_(from_zeros) {}

  static mx::array apply(const Arrays& inputs, IndexedAxis along, int batch, bool from_zeros,
                         mx::Stream stream) {
    const auto scatter = std::make_shared<ScatterAddAlongAxis>(stream, along, batch, from_zeros);
    return {scatter->output_shapes(inputs)[0], inputs[0].dtype(), scatter, inputs};
  }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& /*outputs*/) override {
    Arrays gradients;
    for (const int i : argnums) {
      if (!is_inexact(primals[i])) {
        gradients.push_back(mx::zeros_like(primals[i], stream()));
        continue;
      }
      const mx::array spread =
          i == 0 ? cotangents[0]
                 : TakeAlongAxis::apply({cotangents[0], primals[1]}, along_, 0, stream());
      gradients.push_back(pull_back_product(primals[i], 1.0, spread, stream()));
    }
    return gradients;
  }

  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override {
    Arrays inputs = {zeros_view(primals[0], stream()), primals[1],
                     zeros_view(primals[2], stream())};
    for (size_t k = 0; k < argnums.size(); ++k) {
      const mx::array& primal = primals[argnums[k]];
      if (is_inexact(primal))
        inputs[argnums[k]] = mx::astype(tangents[k], primal.dtype(), stream());
    }
    if (argnums.back() == 0 && batch_ == 0) return {inputs[0]};
    return {apply(inputs, along_, batch_, argnums[0] != 0, stream())};
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    if (!is_any_mapped(axes)) return {{apply(inputs, along_, batch_, from_zeros_, stream())}, {-1}};
    const IndexedAxis along{along_.axis + 1, along_.flat, along_.clip};
    return {{apply(batch_first(inputs, axes, stream()), along, batch_ + 1, from_zeros_, stream())},
            {0}};
  }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    mx::Shape shape = inputs[0].shape();
    for (int axis = 0; axis < batch_; ++axis) {
      for (const mx::array& input : inputs) {
        if (shape[axis] == 1) shape[axis] = input.shape(axis);
      }
    }
    check_rank(kScatter, "a", shape);
    check_values_shape(kScatter, inputs[2].shape(),
                       pick_shape(kScatter, shape, inputs[1].shape(), along_));
    return {shape};
  }

  [[nodiscard]] bool is_equivalent(const mx::Primitive& other) const override {
    const auto& that = static_cast<const ScatterAddAlongAxis&>(other);
    return along_ == that.along_ && batch_ == that.batch_ && from_zeros_ == that.from_zeros_;
  }

  [[nodiscard]] const char* name() const override { return "ScatterAddAlongAxis"; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    mx::array& out = outputs[0];
    const bool in_place =
        backend.allocate_or_reuse(out, internals::row_major_strides(out.shape()), {&inputs[0], 1});
    if (out.size() == 0) return;
    ScatterJob job{{&inputs[0], &inputs[1], &inputs[2], along_.clip}, &out, in_place, from_zeros_};
    plan_indexing(job, out.shape(), pick_shape(kScatter, out.shape(), inputs[1].shape(), along_),
                  along_.axis);
    backend.execute(job);
  }

  IndexedAxis along_;
  int batch_;
  bool from_zeros_;
};

Arrays TakeAlongAxis::vjp(const Arrays& primals, const Arrays& cotangents,
                          const std::vector<int>& argnums, const Arrays& /*outputs*/) {
  Arrays gradients;
  for (const int i : argnums) {
    const mx::array zeros = zeros_view(primals[i], stream());
    gradients.push_back(is_inexact(primals[i])
                            ? ScatterAddAlongAxis::apply({zeros, primals[1], cotangents[0]}, along_,
                                                         0, true, stream())
                            : zeros);
  }
  return gradients;
}

}  // namespace

mx::array take(const Arrays& inputs, IndexedAxis along, uint64_t fill, mx::Stream stream) {
  return TakeAlongAxis::apply(inputs, along, fill, stream);
}

mx::array scatter_add(const Arrays& inputs, IndexedAxis along, mx::Stream stream) {
  return ScatterAddAlongAxis::apply(inputs, along, 0, false, stream);
}

}  // namespace ax
