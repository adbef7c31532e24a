// The norm of many arrays as one primitive.
#include "core/decomposition.h"
#include "families/map/cpu.h"
#include "families/map/gpu.h"
#include "families/map/op_unary.h"
#include "families/reduce/op.h"
#include "families/tree/cpu.h"
#include "families/tree/gpu.h"
#include "families/tree/primitive.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {
namespace {

class TreeNorm final : public Primitive {
 public:
  TreeNorm(mx::Stream stream, mx::Dtype dtype) : Primitive(stream), dtype_(dtype) {}

  [[nodiscard]] const char* name() const override { return "TreeNorm"; }

  [[nodiscard]] bool is_equivalent(const mx::Primitive& /*other*/) const override { return true; }

  std::vector<mx::Shape> output_shapes(const Arrays& /*inputs*/) override { return {{}}; }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) override {
    Arrays leaves;
    for (const int i : argnums) leaves.push_back(primals[i]);
    return scale_leaves(leaves, over_norm(cotangents[0], outputs[0]), stream());
  }

  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override {
    Arrays products;
    for (size_t k = 0; k < argnums.size(); ++k)
      products.push_back(dot(primals[argnums[k]], tangents[k]));
    return {over_norm(sum(products), norm_of_leaves(primals, stream()))};
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    const auto norm = [this](const Arrays& leaves) -> Arrays {
      Arrays squares;
      for (const mx::array& leaf : leaves) squares.push_back(dot(leaf, leaf));
      return {unary(Map::sqrt, sum(squares), stream())};
    };
    return vmap_through(norm, inputs, axes);
  }

 private:
  // The real part of the inner product.
  mx::array dot(const mx::array& a, const mx::array& b) {
    return pull_back_product(mx::array(0, dtype_), a, b, stream());
  }

  mx::array sum(const Arrays& scalars) {
    return reduce(Reduction::sum, mx::stack(scalars, stream()), {}, stream())[0];
  }

  // 0 where the norm is: of its slopes at the origin, the least.
  mx::array over_norm(const mx::array& a, const mx::array& norm) {
    const mx::array at_origin = mx::equal(norm, mx::array(0, dtype_), stream());
    return mx::divide(a, mx::where(at_origin, mx::array(INFINITY, dtype_), norm, stream()),
                      stream());
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    mx::array& out = outputs[0];
    backend.allocate(out);
    SquaresJob squares{{}, &out};
    for (const mx::array& leaf : inputs) {
      if (leaf.size() != 0) squares.leaves.push_back(&leaf);
    }
    // With no elements, the root is that of the number 0.
    if (!squares.leaves.empty()) backend.execute(squares);
    MapJob root{Map::sqrt, type_of(out), 1, {squares.leaves.empty() ? nullptr : &out}};
    root.arrays[kOutputSlot] = &out;
    plan_loop(root);
    backend.execute(root);
  }

  mx::Dtype dtype_;
};

}  // namespace

mx::array norm_of_leaves(const Arrays& leaves, mx::Stream stream) {
  if (leaves.empty()) return mx::array(0.0f);
  Arrays inputs;
  inputs.reserve(leaves.size());
  mx::Dtype dtype = mx::float32;
  for (const mx::array& leaf : leaves) {
    inputs.push_back(without_gradient_if_integer(leaf, stream));
    if (leaf.dtype() == mx::float64) dtype = mx::float64;
  }
  return mx::array({}, dtype, std::make_shared<TreeNorm>(stream, dtype), std::move(inputs));
}

}  // namespace ax
