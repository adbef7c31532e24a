// The norm of many arrays as one primitive.
#include "core/checks.h"
#include "core/decomposition.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/broadcast.h"
#include "families/arithmetic/unary.h"
#include "families/map/job.h"
#include "families/tree/cpu.h"
#include "families/tree/gpu.h"
#include "families/tree/leafwise.h"
#include "families/tree/primitives.h"
#include "mlx/transforms.h"
#include "runtime/backend.h"

namespace ax {
namespace {

class TreeNorm final : public Primitive {
 public:
  TreeNorm(mx::Stream stream, mx::Dtype dtype) : Primitive(stream), dtype_(dtype) {}

  [[nodiscard]] const char* name() const override { return "TreeNorm"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    for (const mx::array& leaf : inputs) check_rank("global_norm", "a leaf", leaf.shape());
    return {{}};
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    if (std::ranges::max(axes) < 0) return Primitive::vmap(inputs, axes);
    const Decomposition norm = [this](const Arrays& leaves) -> Arrays {
      Arrays squares;
      for (const mx::array& leaf : leaves) squares.push_back(dot(leaf, leaf));
      // The slope at the origin is 0, as in over_norm.
      const Arithmetic m(dtype_, stream());
      const mx::array total = sum(squares);
      return {m.select(total, unary(Map::sqrt, m.select(total, total, 1.0), stream()), 0.0)};
    };
    return {mx::vmap(norm, axes)(inputs), {0}};
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& /*inputs*/, size_t /*output*/) const override {
    return dtype_;
  }

  [[nodiscard]] bool equals(const Primitive& /*other*/) const override { return true; }

  Arrays output_tangents(const Arrays& primals, const Arrays& tangents,
                         const std::vector<int>& argnums) override {
    Arrays products;
    for (size_t k = 0; k < argnums.size(); ++k) {
      products.push_back(dot(primals[argnums[k]], tangents[k]));
    }
    return {over_norm(sum(products), apply(primals)[0])};
  }

  Arrays gradients(const Arrays& primals, const Cotangents& cotangents,
                   const std::vector<int>& argnums, const Arrays& outputs) override {
    Arrays leaves;
    for (const int i : argnums) leaves.push_back(primals[i]);
    return scale_leaves(leaves, over_norm(cotangents[0].value(), outputs[0]), stream());
  }

  // The real part of the inner product.
  mx::array dot(const mx::array& a, const mx::array& b) {
    return pull_back_product(mx::array(0, dtype_), a, b, stream());
  }

  // Pairwise.
  mx::array sum(std::span<const mx::array> terms) {
    const size_t half = terms.size() / 2;
    return half == 0
               ? terms[0]
               : Arithmetic(dtype_, stream()).add(sum(terms.first(half)), sum(terms.subspan(half)));
  }

  // 0 where the norm is: of its slopes at the origin, the least.
  mx::array over_norm(const mx::array& a, const mx::array& norm) {
    const Arithmetic m(dtype_, stream());
    return m.divide(a, m.select(norm, norm, INFINITY));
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
    Program root{squares.leaves.empty() ? 0 : 1};
    if (root.inputs == 0) root.add_number(0);
    root.add_result(root.add_step(Map::sqrt, std::array{0}));
    execute({root, type_of(out), {root.inputs == 0 ? nullptr : &out}, {&out}}, backend);
  }

  mx::Dtype dtype_;
};

}  // namespace

mx::array norm_of_leaves(const Arrays& leaves, mx::Stream stream) {
  if (leaves.empty()) return mx::array(0.0f);
  const bool wide =
      std::ranges::any_of(leaves, [](const mx::array& a) { return a.dtype() == mx::float64; });
  return apply_new<TreeNorm>(leaves, stream, wide ? mx::float64 : mx::float32);
}

}  // namespace ax
