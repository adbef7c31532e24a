#include "families/map/op_arithmetic.h"

#include "families/map/gradient.h"
#include "families/map/op.h"
#include "families/reduce/op_shapes.h"

namespace ax {
namespace {

// Real functions, whose derivative by an operand is its own transpose.
class Step final : public Elementwise {
 public:
  using Elementwise::Elementwise;

  [[nodiscard]] const char* name() const override { return name_of(map()); }

 private:
  mx::array pull_back(const Operands& operands, int slot, const mx::array& cotangent) override {
    return sum_like(along(operands, slot, cotangent), *operands[slot].array(), stream());
  }

  mx::array push_forward(const Operands& operands, const Tangents& tangents) override {
    std::optional<mx::array> sum;
    for (int slot = 0; slot < kMaxOperands; ++slot) {
      if (!tangents[slot]) continue;
      const mx::array term = along(operands, slot, tangents[slot].value());
      sum = sum ? Arithmetic(dtype(), stream()).add(*sum, term) : term;
    }
    return sum.value();
  }

  // The change when the operand in `slot` moves by t.
  mx::array along(const Operands& x, int slot, const mx::array& t);
};

mx::array step(Map map, const Operands& operands, Type domain, mx::Dtype dtype, mx::Stream stream) {
  return std::make_shared<Step>(stream, map, domain, dtype)->of(operands);
}

mx::array Step::along(const Operands& x, int slot, const mx::array& t) {
  const Arithmetic m(dtype(), stream());
  if (map() == Map::select) {
    return slot == 1 ? m.select(*x[0].array(), t, 0.0) : m.select(*x[0].array(), 0.0, t);
  }
  if (map() == Map::divide) {
    const mx::array share = m.divide(t, x[1]);
    return slot == 0 ? share : m.multiply(m.absorbing_product(share, m.divide(x[0], x[1])), -1.0);
  }
  const Operand& other = x[1 - slot];
  if (other.array() == nullptr) return m.absorbing_product(t, other);
  const mx::array absorbed =
      step(Map::is_absorbed, {x[slot], other}, float_domain(dtype()), mx::bool_, stream());
  return m.absorbing_product(t, m.select(absorbed, 0.0, other));
}

}  // namespace

mx::array Arithmetic::add(const Operand& a, const Operand& b) const {
  return scaled_sum({a, b, 1.0, 1.0}, float_domain(dtype_), dtype_, stream_);
}

mx::array Arithmetic::subtract(const Operand& a, const Operand& b) const {
  return scaled_sum({a, b, 1.0, -1.0}, float_domain(dtype_), dtype_, stream_);
}

mx::array Arithmetic::multiply(const mx::array& a, const Operand& b) const {
  return scale(a, b, dtype_, stream_);
}

mx::array Arithmetic::absorbing_product(const Operand& a, const Operand& b) const {
  return step(Map::absorbing_product, {a, b}, float_domain(dtype_), dtype_, stream_);
}

mx::array Arithmetic::divide(const Operand& a, const Operand& b) const {
  return step(Map::divide, {a, b}, float_domain(dtype_), dtype_, stream_);
}

mx::array Arithmetic::select(const mx::array& condition, const Operand& a, const Operand& b) const {
  return step(Map::select, {without_gradient(condition, stream_), a, b}, float_domain(dtype_),
              dtype_, stream_);
}

mx::array Arithmetic::equal(const mx::array& a, const Operand& b) const {
  const bool whole = !is_inexact(a) && b.array() != nullptr && !is_inexact(*b.array());
  return step(Map::equal, {a, b}, whole ? Type::i64 : float_domain(dtype_), mx::bool_, stream_);
}

mx::array Arithmetic::less(const Operand& a, const Operand& b) const {
  return step(Map::less, {a, b}, float_domain(dtype_), mx::bool_, stream_);
}

}  // namespace ax
