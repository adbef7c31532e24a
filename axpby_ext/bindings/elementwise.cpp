#include <map>

#include "bindings/module.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/unary.h"

namespace ax::bindings {
namespace {

struct Bound {
  nb::handle function;  // the module keeps it alive
  Map map;
};

// By name.
std::map<std::string, Bound>& bound() {
  static std::map<std::string, Bound> functions;
  return functions;
}

constexpr const char* kGivesFloats =
    "\n\nIntegers and bool give float32. Half types are computed in float32 and rounded\nonce.";

// Like MLX's, conj takes `a` by keyword too.
void define(nb::module_& m, const char* name, Map map, const std::string& doc) {
  const auto call = [name, map](nb::handle a, nb::handle stream) {
    const Arguments in(name, stream);
    return unary(map, in.array("a", a), in.stream());
  };
  const std::string header = signature(name, map == Map::conj ? "a: ArrayLike" : "a: ArrayLike, /");
  m.def(name, call, map == Map::conj ? arg("a") : nb::arg().none(), nb::kw_only(),
        arg("stream") = nb::none(), nb::sig(header.c_str()), doc.c_str());
  bound()[name] = {m.attr(name), map};
}

void bind_with_parameters(nb::module_& m) {
  m.def(
      "round",
      [](nb::handle a, nb::handle decimals, nb::handle stream) {
        const Arguments in("round", stream);
        return round(in.array("a", a), in.integer("decimals", decimals), in.stream());
      },
      nb::arg().none(), arg("decimals") = 0, nb::kw_only(), arg("stream") = nb::none(),
      nb::sig(signature("round", "a: ArrayLike, /, decimals: int = 0").c_str()),
      R"(``rint(a * 10**decimals) / 10**decimals``, with halves going to even.

Where the scaling overflows the result is ``a``. Integers are rounded exactly.

>>> ax.round(mx.array([0.125, 1000], mx.float16), 2)
array([0.119995, 1000], dtype=float16))");
  bound()["round"] = {m.attr("round"), Map::round};

  m.def(
      "powf",
      [](nb::handle x, nb::handle exponent, nb::handle stream) {
        const Arguments in("powf", stream);
        return powf(in.array("x", x), in.number("exponent", exponent), in.stream());
      },
      arg("x"), arg("exponent"), nb::kw_only(), arg("stream") = nb::none(),
      nb::sig(signature("powf", "x: ArrayLike, exponent: float").c_str()),
      R"(``x ** exponent`` for a Python number, with the special cases of C's ``powf``.

Integers and bool give float32. The gradient for exponent 0 is 0.

>>> ax.powf(mx.array([4.0, -0.0, mx.inf]), -0.5)
array([0.5, inf, 0], dtype=float32))");

  m.def(
      "elu",
      [](nb::handle x, nb::handle alpha, nb::handle stream) {
        const Arguments in("elu", stream);
        return elu(in.array("x", x), in.number("alpha", alpha), in.stream());
      },
      arg("x"), arg("alpha") = 1.0, nb::kw_only(), arg("stream") = nb::none(),
      nb::sig(signature("elu", "x: ArrayLike, alpha: float = 1.0").c_str()),
      R"(``x`` where it is positive, and ``alpha * expm1(x)`` elsewhere.

Integers and bool give float32.

>>> ax.elu(mx.array([2.0, -1e-8]))
array([2, -1e-08], dtype=float32))");
}

void bind_unary(nb::module_& m) {
#define AX_BIND(note, name, formula, summary) \
  define(m, #name, Map::name, std::string(summary) + kGivesFloats + (note));
  AX_REAL_OPS(AX_BIND, " complex64 is passed to MLX's own op.")
  AX_COMPLEX_OPS(AX_BIND, " It takes complex64 too.")

  define(m, "abs", Map::abs, "Absolute value. complex64 gives the modulus, as float32.");
  define(m, "ceil", Map::ceil, "The least whole number that is not below ``a``.");
  define(m, "floor", Map::floor, "The greatest whole number that is not above ``a``.");
  define(m, "negative", Map::negative, "``-a``. Integers wrap, and bool is refused.");
  define(m, "sign", Map::sign, "-1, 0 or 1, and NaN for NaN. complex64 is passed to MLX's own op.");
  define(m, "square", Map::square,
         "``a * a``. Integers wrap. complex64 is passed to MLX's own op.");
  define(m, "logical_not", Map::logical_not, "Whether ``a`` is zero, as bool.");
  for (const char* name : {"conj", "conjugate"}) {
    define(m, name, Map::conj, "The complex conjugate. A real array is returned as it is.");
  }
  bind_with_parameters(m);

  m.def(
      "_unary_ops",
      [] {
        nb::list names;
        for (const auto& [name, entry] : bound()) names.append(name.c_str());
        return names;
      },
      nb::sig("def _unary_ops() -> list[str]"));
}

}  // namespace

std::optional<Map> unary_map(nb::handle callable) {
  for (const auto& [name, entry] : bound()) {
    if (entry.function.is(callable)) return entry.map;
  }
  return {};
}

void bind_elementwise(nb::module_& m) {
  m.def(
      "axpby",
      [](nb::handle x, nb::handle y, nb::handle alpha, nb::handle beta, nb::handle stream) {
        const Arguments in("axpby", stream);
        const auto [first, second, dtype] = in.pair("x", x, "y", y);
        return axpby(first, second, in.operand("alpha", alpha), in.operand("beta", beta),
                     at_least_float(dtype), in.stream());
      },
      arg("x"), arg("y"), arg("alpha"), arg("beta"), nb::kw_only(), arg("stream") = nb::none(),
      nb::sig(signature("axpby",
                        "x: ArrayLike, y: ArrayLike, alpha: float | array, beta: float | array")
                  .c_str()),
      R"(``alpha * x + beta * y`` in one pass, as ``fma(alpha, x, beta * y)``.

``x`` and ``y`` broadcast and promote as in MLX; integers and bool give float32.
Half types are computed in float32 and rounded once. ``0 * NaN`` is NaN.

``alpha`` and ``beta`` are real numbers or one-element arrays, read as float32
(float64 for a float64 result). Arrays get gradients, and a new value does not
make ``mx.compile`` trace again.

>>> ax.axpby(mx.array([1.0, 2.0]), mx.array([10.0, 20.0]), 2, 0.5)
array([7, 14], dtype=float32))");

  m.def(
      "affine",
      [](nb::handle x, nb::handle mul, nb::handle add, nb::handle dtype, nb::handle stream) {
        const Arguments in("affine", stream);
        const mx::array input = in.array("x", x);
        return affine(input, in.operand("mul", mul), in.operand("add", add),
                      in.dtype("dtype", dtype).value_or(at_least_float(input.dtype())),
                      in.stream());
      },
      arg("x"), arg("mul") = 1.0, arg("add") = 0.0, nb::kw_only(), arg("dtype") = nb::none(),
      arg("stream") = nb::none(),
      nb::sig(signature("affine",
                        "x: ArrayLike, mul: float | array = 1.0, add: float | array = 0.0, *, "
                        "dtype: Dtype | None = None")
                  .c_str()),
      R"(``x * mul + add`` as one fused multiply-add in float32, rounded once.

``mul`` and ``add`` are as ``alpha`` is in ``axpby``. Integers and bool give
float32. ``dtype`` picks another result: a float type, or uint8 or uint32, which
are truncated and saturate, with 0 for NaN.

>>> ax.affine(mx.array([-1.0, 0.5, 2.0]), 255, dtype=mx.uint8)
array([0, 127, 255], dtype=uint8))");

  bind_unary(m);
}

}  // namespace ax::bindings
