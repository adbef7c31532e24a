#include "families/loss/primitive_after.h"

#include "core/checks.h"
#include "core/internals/graph.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {
namespace {

// Its outputs are its first inputs.
class After final : public Primitive {
 public:
  After(mx::Stream stream, size_t count, Wait wait)
      : Primitive(stream), count_(count), wait_(wait) {}

  [[nodiscard]] const char* name() const override { return "After"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    std::vector<mx::Shape> shapes;
    shapes.reserve(count_);
    for (size_t i = 0; i < count_; ++i) shapes.push_back(inputs[i].shape());
    return shapes;
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t output) const override {
    return inputs[output].dtype();
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    for (size_t i = 0; i < count_; ++i) outputs[i].copy_shared_buffer(inputs[i]);
    internals::drop_unread_inputs(inputs, count_, outputs);
    if (wait_ != Wait::nothing) backend.catch_up(wait_ == Wait::all_but_the_last);
  }

  Arrays output_tangents(const Arrays& /*primals*/, const Arrays& /*tangents*/,
                         const std::vector<int>& /*argnums*/) override {
    fail<std::logic_error>(name(), "It has no jvp.");
  }

  Arrays gradients(const Arrays& /*primals*/, const Cotangents& /*cotangents*/,
                   const std::vector<int>& /*argnums*/, const Arrays& /*outputs*/) override {
    fail<std::logic_error>(name(), "It has no vjp.");
  }

  [[nodiscard]] int core_rank(size_t /*input*/, int rank) const override { return rank; }

  Arrays batched(Arrays inputs) override {
    int batch = 1;
    for (const mx::array& input : inputs) batch = batch == 1 ? input.shape(0) : batch;
    for (size_t i = 0; i < count_; ++i) {
      mx::Shape shape = inputs[i].shape();
      shape[0] = batch;
      inputs[i] = mx::broadcast_to(inputs[i], shape, stream());
    }
    return apply(std::move(inputs));
  }

  size_t count_;
  Wait wait_;
};

}  // namespace

Arrays after(const Arrays& arrays, const Arrays& earlier, Wait wait, mx::Stream stream) {
  Arrays inputs = arrays;
  inputs.insert(inputs.end(), earlier.begin(), earlier.end());
  return std::make_shared<After>(stream, arrays.size(), wait)->apply(std::move(inputs));
}

}  // namespace ax
