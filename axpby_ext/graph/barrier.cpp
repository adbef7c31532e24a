#include "graph/barrier.h"

#include "core/internals/tracing.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {
namespace {

// How many nodes MLX's evaluation takes breadth first, unless MLX_BFS_MAX_WIDTH is set.
constexpr size_t kBreadth = 20;

// Its outputs are `count` of its inputs, from `first` on.
class After : public Primitive {
 public:
  After(mx::Stream stream, const char* name, size_t first, size_t count,
        Earlier earlier = Earlier::held, Wait wait = Wait::nothing)
      : Primitive(stream),
        name_(name),
        first_(first),
        count_(count),
        earlier_(earlier),
        wait_(wait) {}

  [[nodiscard]] const char* name() const override { return name_; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    std::vector<mx::Shape> shapes;
    shapes.reserve(count_);
    for (size_t i = 0; i < count_; ++i) shapes.push_back(inputs[first_ + i].shape());
    return shapes;
  }

 protected:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& inputs, size_t output) const override {
    return inputs[first_ + output].dtype();
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    for (size_t i = 0; i < count_; ++i) outputs[i].copy_shared_buffer(inputs[first_ + i]);
    if (earlier_ == Earlier::donatable) internals::drop_unread_inputs(inputs, count_, outputs);
    if (wait_ != Wait::nothing) backend.catch_up(wait_ == Wait::all_but_the_last);
  }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    Arrays moved;
    for (size_t i = 0; i < count_; ++i)
      moved.push_back(mx::zeros_like(primals[first_ + i], stream()));
    for (size_t k = 0; k < argnums.size(); ++k) moved.at(argnums[k] - first_) = tangents[k];
    return moved;
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& /*outputs*/) override {
    Arrays found;
    for (const int i : argnums)
      found.push_back(cotangents.at(i - first_).value_or(mx::zeros_like(primals[i], stream())));
    return found;
  }

  [[nodiscard]] int core_rank(size_t /*input*/, int rank) const override { return rank; }

  Arrays batched(Arrays inputs) override {
    share_batch(std::span(inputs).subspan(first_, count_), inputs);
    return apply(std::move(inputs));
  }

 private:
  const char* name_;
  size_t first_;
  size_t count_;
  Earlier earlier_;
  Wait wait_;
};

// MLX asks only for the gradients that are wanted, so no other is computed for it.
class TiesGradients final : public After {
 public:
  TiesGradients(mx::Stream stream, size_t count) : After(stream, "TiesGradients", 0, count) {}

 private:
  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) override {
    const Arrays found = After::gradients(primals, cotangents, argnums, outputs);
    return mx::depends(found, found);
  }
};

}  // namespace

Arrays with_tied_gradients(const Arrays& arrays, mx::Stream stream) {
  if (arrays.empty()) return {};
  return std::make_shared<TiesGradients>(stream, arrays.size())->apply(arrays);
}

Arrays after(const Arrays& arrays, const Arrays& earlier, Earlier kind, Wait wait,
             mx::Stream stream) {
  Arrays inputs = arrays;
  for (const mx::array& a : earlier)
    inputs.push_back(kind == Earlier::held ? without_gradient(a, stream) : a);
  return std::make_shared<After>(stream, "After", 0, arrays.size(), kind, wait)
      ->apply(std::move(inputs));
}

// MLX orders a graph from its outputs, breadth first. When too many nodes are waiting, it sets a
// node's other inputs aside until none is, and then takes such nodes one at a time. Idle inputs in
// front of `results` bring that about. A change shows as: test_chunked_memory.py failing.
Arrays finish_together(const Arrays& results, mx::Stream stream) {
  const auto idle = [&] { return std::make_shared<After>(stream, "Idle", 0, 1); };
  const mx::array nothing(false);
  Arrays inputs;
  while (inputs.size() < kBreadth) inputs.push_back(idle()->apply({nothing})[0]);
  inputs.insert(inputs.end(), results.begin(), results.end());
  return std::make_shared<After>(stream, "Together", kBreadth, results.size())
      ->apply(std::move(inputs));
}

}  // namespace ax
