#include "families/tree/op.h"

#include "core/checks.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/unary.h"
#include "families/tree/leafwise.h"
#include "families/tree/primitives.h"
#include "mlx/distributed/ops.h"

namespace ax {
namespace {

// Added to the norm that gradients are divided by, as MLX does.
constexpr double kNormFloor = 1e-6;

// Finding a leaf's name takes a walk through the tree, so only a failure pays for it.
template <class Check>
void check_leaves(size_t count, Check check) {
  for (size_t leaf = 0; leaf < count; ++leaf) {
    try {
      check(leaf, [](const Leaves& /*tree*/) { return std::string(); });
    } catch (const std::invalid_argument&) {
      check(leaf, [leaf](const Leaves& tree) { return tree.name(leaf); });
    }
  }
}

mx::array norm_of(const char* op, const Leaves& tree, const Group& group, mx::Stream stream) {
  check_leaves(tree.arrays.size(), [&](size_t leaf, auto name) {
    check_input(op, name(tree).c_str(), tree.arrays[leaf], stream);
  });
  mx::array norm = norm_of_leaves(tree.arrays, stream);
  if (!group || group->size() == 1) return norm;
  // The group has a stream of its own: some back ends communicate only on the CPU.
  return unary(Map::sqrt, mx::distributed::all_sum(unary(Map::square, norm, stream), group),
               stream);
}

}  // namespace

Arrays tree_axpby(const Leaves& xs, const Leaves& ys, const Operand& alpha, const Operand& beta,
                  std::optional<mx::Dtype> dtype, mx::Stream stream) {
  const char* op = "tree_axpby";
  if (dtype) {
    check_dtype(op, "dtype", *dtype, stream);
    if (!mx::issubdtype(*dtype, mx::floating))
      fail<TypeError>(op, "dtype must be a float type, got ", *dtype, ".");
  }
  check_leaves(xs.arrays.size(), [&](size_t leaf, auto name) {
    const mx::array& x = xs.arrays[leaf];
    const mx::array& y = ys.arrays[leaf];
    check_input(op, name(xs).c_str(), x, stream);
    check_input(op, name(ys).c_str(), y, stream);
    if (x.shape() != y.shape())
      check_broadcast(op, name(xs).c_str(), x.shape(), name(ys).c_str(), y.shape());
    if (dtype && is_complex(x))
      fail<TypeError>(op, name(xs), " is complex64, which dtype ", *dtype, " cannot hold.");
    if (is_integer(type_of(x)) || (y.dtype() == mx::complex64 && x.dtype() != mx::complex64)) {
      fail<TypeError>(op, name(xs), " is ", x.dtype(), ", which cannot hold its scaled sum with ",
                      name(ys), " (", y.dtype(), ").");
    }
  });
  const Operand a = check_coefficient(op, "alpha", alpha, stream);
  const Operand b = check_coefficient(op, "beta", beta, stream);
  const auto of_pair = [&](const Arrays& x) {
    const mx::Dtype result = dtype.value_or(x[0].dtype());
    const Type domain = float_domain(mx::promote_types(result, x[0].dtype()), x[1]);
    return apply_map(Map::axpby, {x[0], x[1], a, b}, domain, result, stream);
  };
  return apply_to_leaves(of_pair, {xs.arrays, ys.arrays});
}

mx::array global_norm(const Leaves& tree, const Group& group, mx::Stream stream) {
  return norm_of("global_norm", tree, group, stream);
}

std::pair<Arrays, mx::array> clip_grad_norm(const Leaves& gradients, const Operand& max_norm,
                                            const Group& group, mx::Stream stream) {
  const char* op = "clip_grad_norm";
  const Operand limit = check_coefficient(op, "max_norm", max_norm, stream);
  if (const auto value = max_norm.known_value(); value && !(*value >= 0)) {
    fail(op, "max_norm must be at least 0, got ", *value, ".");
  }
  mx::array norm = norm_of(op, gradients, group, stream);
  const Arithmetic m(norm.dtype(), stream);
  // A negative limit that was not known above must not turn the gradients round.
  const Operand most = max_norm.known_value() ? limit : m.select(m.less(limit, 0.0), NAN, limit);
  const mx::array ratio = m.divide(most, m.add(norm, kNormFloor));
  const mx::array factor = m.select(m.less(1.0, ratio), 1.0, ratio);
  return {scale_leaves(gradients.arrays, factor, stream), std::move(norm)};
}

}  // namespace ax
