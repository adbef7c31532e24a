#include "families/map/gradient.h"

#include <cfloat>

#include "families/map/op.h"
#include "families/map/op_arithmetic.h"
#include "families/reduce/op_shapes.h"
#include "families/reduce/primitive.h"
#include "math/power.h"
#include "mlx/ops.h"

namespace ax {
namespace {

mx::Dtype wide_type(const mx::array& a) { return mx::promote_types(a.dtype(), mx::float32); }

mx::array conjugate(const mx::array& a, mx::Stream s) {
  return is_complex(a) ? Function{Map::conj}(a, Type::c64, a.dtype(), s) : a;
}

// conj(a) * b, in float32 or wider.
mx::array conj_product(const mx::array& a, const mx::array& b, mx::Stream s) {
  const mx::Dtype dtype = mx::promote_types(wide_type(a), b.dtype());
  if (dtype != mx::complex64) return scale(a, b, dtype, s);
  return ReduceSpec{Reduction::sum, {}, false, dtype, Map::conj_product}({a, b}, s)[0];
}

// A kernel that gives the same bits as `map` for this parameter, sooner.
Map quickest(Map map, double parameter) {
  if (!math::is_moderate_exponent(static_cast<float>(parameter))) return map;
  return map == Map::power        ? Map::moderate_power
         : map == Map::power_grad ? Map::moderate_power_grad
                                  : map;
}

// An array that math/op_table.h can write formulas in.
struct Term {
  mx::array value;
  mx::Stream stream;

  friend Term operator*(double factor, const Term& x) {
    return {scale(x.value, factor, x.value.dtype(), x.stream), x.stream};
  }
  Term operator-() const { return -1 * *this; }
};

// The words of those formulas, at one input.
class Vocabulary {
 public:
  Vocabulary(const mx::array& input, mx::Stream stream)
      : input_(scale(input, 1.0, wide_type(input), stream)), stream_(stream) {}

  // f''(input), in float32 or wider.
  [[nodiscard]] mx::array second_derivative(const Function& function) const {
    using enum Map;
    // As a factor the input is kept finite, so that it cannot turn a derivative of 0 into NaN.
    const double most = input_.dtype() == mx::float64 ? DBL_MAX : FLT_MAX;
    const Arithmetic m(input_.dtype(), stream_);
    const auto finite = [&] {
      return m.select(m.less(most, input_), most, m.select(m.less(input_, -most), -most, input_));
    };
    const Term x = {is_complex(input_) ? input_ : finite(), stream_};
    const double p = function.parameter;
#define AX_FORMULA_CASE(unused, name, formula, summary) \
  case name: return (formula).value;
    switch (function.map) {
      AX_REAL_OPS(AX_FORMULA_CASE, )
      AX_COMPLEX_OPS(AX_FORMULA_CASE, )
      case square: return number(2);
      case power: return p == 0 ? number(0) : d({power, p - 1}, {number(p), stream_}).value;
      case elu: return m.select(m.less(0.0, input_), 0.0, d(function, {number(1), stream_}).value);
      default: return number(0);
    }
  }

 private:
  [[nodiscard]] mx::array number(double n) const { return mx::array(n, input_.dtype()); }

  [[nodiscard]] Term f(Map map, const Term& of) const {
    return {Function{map}(of.value, type_of(input_), input_.dtype(), stream_), stream_};
  }
  [[nodiscard]] Term f(Map map) const { return f(map, {input_, stream_}); }

  [[nodiscard]] Term d(const Function& function, const Term& g) const {
    return {function.push_forward(input_, g.value, input_.dtype(), stream_), stream_};
  }
  [[nodiscard]] Term d(Map map, const Term& g) const { return d(Function{map}, g); }
  [[nodiscard]] Term d(Map map, double g) const { return d(map, {number(g), stream_}); }

  mx::array input_;
  mx::Stream stream_;
};

// Its operands are x and the parameter.
class Unary final : public Elementwise {
 public:
  Unary(mx::Stream stream, Function function, Type domain, mx::Dtype dtype)
      : Elementwise(stream, quickest(function.map, function.parameter), domain, dtype),
        function_(function) {}

  [[nodiscard]] const char* name() const override { return name_of(function_.map); }

 private:
  mx::array pull_back(const Operands& operands, int /*slot*/, const mx::array& cotangent) override {
    const mx::array& x = *operands[0].array();
    return function_.pull_back(x, cotangent, x.dtype(), stream());
  }

  mx::array push_forward(const Operands& operands, const Tangents& tangents) override {
    return function_.push_forward(*operands[0].array(), tangents[0].value(), dtype(), stream());
  }

  Function function_;
};

// g * conj(f'(x)) in one pass. Its operands are x, g and the parameter; under vmap, x and g may
// broadcast.
class UnaryGradient final : public Elementwise {
 public:
  UnaryGradient(mx::Stream stream, Function function, Map map, Type domain, mx::Dtype dtype)
      : Elementwise(stream, quickest(map, function.parameter), domain, dtype),
        function_(function) {}

  [[nodiscard]] const char* name() const override { return name_of(map()); }

 private:
  mx::array pull_back(const Operands& operands, int slot, const mx::array& cotangent) override {
    const mx::array& x = *operands[0].array();
    const mx::array& g = *operands[1].array();
    const mx::Dtype wide = mx::promote_types(wide_type(x), g.dtype());
    const mx::array gradient =
        slot == 0 ? along_x(x, g, cotangent) : function_.push_forward(x, cotangent, wide, stream());
    return sum_like(gradient, slot == 0 ? x : g, stream());
  }

  mx::array push_forward(const Operands& operands, const Tangents& tangents) override {
    const mx::array& x = *operands[0].array();
    const auto& [dx, dg, unused, unused_too] = tangents;
    if (!dx) return function_.pull_back(x, dg.value(), dtype(), stream());
    const mx::array tangent = along_x(x, *operands[1].array(), *dx);
    if (!dg) return mx::astype(tangent, dtype(), stream());
    return Arithmetic(dtype(), stream())
        .add(tangent, function_.pull_back(x, *dg, wide_type(x), stream()));
  }

  // The change when x moves by t. As a function of t, it is its own transpose.
  mx::array along_x(const mx::array& x, const mx::array& g, const mx::array& t) {
    const mx::Stream s = stream();
    if (function_.map != Map::abs || !is_complex(x)) {
      const mx::array curvature = Vocabulary(x, s).second_derivative(function_);
      return conj_product(conj_product(conjugate(curvature, s), t, s), g, s);
    }
    // The direction x / |x| turns with the part of t that is across it.
    const Arithmetic real(mx::float32, s);
    const mx::array outward = function_.push_forward(x, t, mx::float32, s);
    const mx::array across =
        Arithmetic(x.dtype(), s).subtract(t, function_.pull_back(x, outward, x.dtype(), s));
    const mx::array modulus = function_(x, Type::c64, mx::float32, s);
    return scale(across, real.divide(g, real.select(modulus, modulus, INFINITY)), x.dtype(), s);
  }

  Function function_;
};

}  // namespace

mx::array Function::operator()(const mx::array& x, Type domain, mx::Dtype dtype,
                               mx::Stream stream) const {
  return std::make_shared<Unary>(stream, *this, domain, dtype)->of({x, parameter});
}

mx::array Function::pull_back(const mx::array& x, const mx::array& g, mx::Dtype dtype,
                              mx::Stream stream) const {
  const Type domain = float_domain(mx::promote_types(x.dtype(), g.dtype()));
  if (const std::optional<Map> backward = gradient_map(map)) {
    return std::make_shared<UnaryGradient>(stream, *this, *backward, domain, dtype)
        ->of({x, g, parameter});
  }
  if (map == Map::negative || map == Map::conj || map == Map::identity) {
    return (*this)(g, domain, dtype, stream);
  }
  return zeros_view(x, dtype, stream);  // a step function
}

mx::array Function::push_forward(const mx::array& x, const mx::array& t, mx::Dtype dtype,
                                 mx::Stream stream) const {
  if (!is_complex(x) || !gradient_map(map)) return pull_back(x, t, dtype, stream);
  // The functions' series have real coefficients, so conj(f'(conj(x))) is f'(x).
  if (map != Map::abs) return pull_back(conjugate(x, stream), t, dtype, stream);
  return mx::real(conj_product(pull_back(x, mx::array(1.0f), x.dtype(), stream), t, stream),
                  stream);
}

std::optional<Map> gradient_map(Map map) {
#define AX_GRADIENT_CASE(unused, name, ...) \
  case Map::name: return Map::name##_grad;
  switch (map) {
    AX_REAL_OPS(AX_GRADIENT_CASE, )
    AX_COMPLEX_OPS(AX_GRADIENT_CASE, )
    case Map::abs: return Map::abs_grad;
    case Map::elu: return Map::elu_grad;
    case Map::power: return Map::power_grad;
    case Map::square: return Map::square_grad;
    default: return std::nullopt;
  }
}

const char* name_of(Map map) {
#define AX_NAME(name, ...) #name,
  static constexpr std::array kNames = {AX_ALL_MAPS(AX_NAME)};
  return kNames.at(static_cast<size_t>(map));
}

}  // namespace ax
