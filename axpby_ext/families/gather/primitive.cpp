#include "families/gather/primitive.h"

#include "core/internals/arrays.h"
#include "families/arithmetic/broadcast.h"
#include "families/gather/cpu.h"
#include "families/gather/gpu.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {
namespace {

// Its first inputs are the table and the indices, and its output has the table's type.
class Indexed : public Primitive {
 protected:
  Indexed(mx::Stream stream, IndexedAxis along) : Primitive(stream), along_(along) {}

  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t /*output*/) const final {
    return inputs[0].dtype();
  }

  // Their axes are counted from the front.
  [[nodiscard]] int core_rank(size_t /*input*/, int rank) const final { return rank; }

  [[nodiscard]] IndexedAxis behind_batch() const {
    return {along_.axis + 1, along_.flat, along_.clip};
  }

  IndexedAxis along_;
};

class TakeAlongAxis final : public Indexed {
 public:
  TakeAlongAxis(mx::Stream stream, IndexedAxis along, uint64_t fill)
      : Indexed(stream, along), fill_(fill) {}

  [[nodiscard]] const char* name() const override { return "TakeAlongAxis"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    return {pick_shape(kTake, inputs[0].shape(), inputs[1].shape(), along_)};
  }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    mx::array& out = outputs[0];
    backend.allocate_or_reuse(out, internals::row_major_strides(out.shape()), {&inputs[1], 1});
    if (out.size() == 0) return;
    GatherJob job{{&inputs[0], &inputs[1], &out, along_.clip}, fill_};
    plan_indexing(job, inputs[0].shape(), out.shape(), along_.axis);
    backend.execute(job);
  }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& /*argnums*/) override {
    return {take({mx::astype(tangents[0], primals[0].dtype(), stream()), primals[1]}, along_, 0,
                 stream())};
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) override;

  [[nodiscard]] bool equals(const Primitive& other) const override {
    const auto& that = static_cast<const TakeAlongAxis&>(other);
    return along_ == that.along_ && fill_ == that.fill_;
  }

  Arrays batched(Arrays inputs) override { return {take(inputs, behind_batch(), fill_, stream())}; }

  uint64_t fill_;
};

// Its third input is the values, which have the indices' rank. Where the table has length 1 and the
// indices more, it sums, except on the first `batch` axes: vmap added those, and there all inputs
// broadcast.
class ScatterAddAlongAxis final : public Indexed {
 public:
  ScatterAddAlongAxis(mx::Stream stream, IndexedAxis along, int batch, bool from_zeros)
      : Indexed(stream, along), batch_(batch), from_zeros_(from_zeros) {}

  [[nodiscard]] const char* name() const override { return "ScatterAddAlongAxis"; }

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

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    Arrays inputs = {zeros_view(primals[0], stream()), primals[1],
                     zeros_view(primals[2], stream())};
    for (size_t k = 0; k < argnums.size(); ++k) {
      inputs[argnums[k]] = mx::astype(tangents[k], primals[argnums[k]].dtype(), stream());
    }
    if (argnums.back() == 0 && batch_ == 0) return {inputs[0]};
    return {apply_new<ScatterAddAlongAxis>(inputs, stream(), along_, batch_, argnums[0] != 0)};
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    const mx::array& cotangent = cotangents[0].value();
    Arrays results;
    for (const int i : argnums) {
      const mx::array spread =
          i == 0 ? cotangent : take({cotangent, primals[1]}, along_, 0, stream());
      results.push_back(sum_like(spread, primals[i], stream()));
    }
    return results;
  }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    const auto& that = static_cast<const ScatterAddAlongAxis&>(other);
    return along_ == that.along_ && batch_ == that.batch_ && from_zeros_ == that.from_zeros_;
  }

  Arrays batched(Arrays inputs) override {
    return {apply_new<ScatterAddAlongAxis>(std::move(inputs), stream(), behind_batch(), batch_ + 1,
                                           from_zeros_)};
  }

  int batch_;
  bool from_zeros_;
};

Arrays TakeAlongAxis::gradients(const Arrays& primals, const Cotangents& cotangents,
                                const std::vector<int>& /*argnums*/, const Arrays& /*outputs*/) {
  return {apply_new<ScatterAddAlongAxis>(
      {zeros_view(primals[0], stream()), primals[1], cotangents[0].value()}, stream(), along_, 0,
      true)};
}

}  // namespace

mx::array take(const Arrays& inputs, IndexedAxis along, uint64_t fill, mx::Stream stream) {
  return apply_new<TakeAlongAxis>(inputs, stream, along, fill);
}

mx::array scatter_add(const Arrays& inputs, IndexedAxis along, mx::Stream stream) {
  return apply_new<ScatterAddAlongAxis>(inputs, stream, along, 0, false);
}

}  // namespace ax
