#include "families/reduce/gradient_maps.h"

#include <algorithm>
#include <numeric>

#include "core/checks.h"
#include "families/map/gradient.h"
#include "families/map/op_arithmetic.h"
#include "families/reduce/op_shapes.h"
#include "mlx/ops.h"
#include "mlx/transforms.h"

namespace ax {
namespace {

// Each element's place gets the product of the others in its row. It only multiplies, by halves, so
// its derivatives of every order are right at zeros too.
mx::array others_in_rows(const mx::array& rows, mx::Stream s) {
  const int length = rows.shape(1);
  if (length == 1) return mx::ones_like(rows, s);
  const mx::array padding = mx::ones({rows.shape(0), length % 2}, rows.dtype(), s);
  const Arrays halves = mx::split(mx::concatenate({rows, padding}, 1, s), 2, 1, s);
  const mx::array outside = others_in_rows(mx::multiply(halves[0], halves[1], s), s);
  const Arrays others = {mx::multiply(outside, halves[1], s), mx::multiply(outside, halves[0], s)};
  return mx::slice(mx::concatenate(others, 1, s), {0, 0}, rows.shape(), s);
}

// The Hessian of the product over `axes`, times u.
mx::array product_hessian(const mx::array& x, const mx::array& u, const Axes& axes, mx::Stream s) {
  if (!has_fixed_shape(x, s) || !has_fixed_shape(u, s)) {
    fail("prod",
         "Its second derivative is built for one shape, so it cannot be compiled shapeless.");
  }
  const Arrays both = mx::broadcast_arrays({mx::astype(x, u.dtype(), s), u}, s);
  if (both[0].size() == 0) return both[1];
  const int rank = static_cast<int>(both[0].ndim());
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(
      order, [&](int axis) { return !std::ranges::binary_search(axes, axis - rank); });
  int length = 1;
  for (const int axis : axes) length *= both[0].shape(axis);

  const auto as_rows = [&](const mx::array& a) {
    return mx::reshape(mx::transpose(a, order, s), {-1, length}, s);
  };
  const mx::array weights = as_rows(both[1]);
  const std::function<mx::array(const mx::array&)> others = [&](const mx::array& a) {
    return others_in_rows(as_rows(a), s);
  };
  return mx::vjp(others, both[0], weights).second;
}

class Weights final : public Elementwise {
 public:
  Weights(mx::Stream stream, Map map, mx::Dtype wide, mx::Dtype dtype, Axes axes)
      : Elementwise(stream, map, type_of(wide), dtype), wide_(wide), axes_(std::move(axes)) {}

  [[nodiscard]] const char* name() const override { return name_of(map()); }

  [[nodiscard]] bool equals(const Primitive& other) const override {
    return Elementwise::equals(other) && axes_ == static_cast<const Weights&>(other).axes_;
  }

 private:
  static constexpr int kTerms = 0;
  static constexpr int kFactor = 1;
  static constexpr int kOffset = 3;

  mx::array pull_back(const Operands& operands, int slot, const mx::array& cotangent) override {
    const mx::array& input = *operands[slot].array();
    if (slot == kTerms && map() == Map::at_ties) return zeros_view(input, stream());
    const mx::array c = widened(cotangent);
    const mx::array gradient = slot == kTerms    ? along_terms(operands, times_factor(operands, c))
                               : slot == kFactor ? with_factor(operands, c)
                                                 : c;
    return sum_like(gradient, input, stream());
  }

  mx::array push_forward(const Operands& operands, const Tangents& tangents) override {
    const Arithmetic m(wide_, stream());
    mx::array sum = widened(tangents[kOffset].value_or(mx::array(0)));
    if (const auto& t = tangents[kTerms]; t && map() != Map::at_ties) {
      sum = m.add(sum, times_factor(operands, along_terms(operands, widened(*t))));
    }
    if (const auto& t = tangents[kFactor]) sum = m.add(sum, with_factor(operands, *t));
    return mx::astype(sum, dtype(), stream());
  }

  mx::array widened(const mx::array& a) { return mx::astype(a, wide_, stream()); }

  mx::array times_factor(const Operands& operands, const mx::array& a) {
    return Arithmetic(wide_, stream()).multiply(a, operands[kFactor]);
  }

  // The part that is proportional to the factor, for another one.
  mx::array with_factor(Operands operands, const mx::array& factor) {
    operands[kFactor] = widened(factor);
    if (map() == Map::centered) operands[kOffset] = 0.0;
    return apply_weights(map(), operands, axes_, wide_, stream());
  }

  // The change for a factor of 1, when the terms move by u. It is its own transpose.
  mx::array along_terms(const Operands& operands, const mx::array& u) {
    if (map() == Map::centered) return u;
    if (map() == Map::shifted_exp) return with_factor(operands, u);
    return product_hessian(*operands[kTerms].array(), u, axes_, stream());
  }

  mx::Dtype wide_;
  Axes axes_;
};

}  // namespace

mx::array apply_weights(Map map, const Operands& operands, const Axes& axes, mx::Dtype dtype,
                        mx::Stream stream) {
  return std::make_shared<Weights>(stream, map, operands[1].array()->dtype(), dtype, axes)
      ->of(operands);
}

}  // namespace ax
