#include "core/arguments.h"
#include "families/map/binding_unary.h"
#include "families/map/op.h"

namespace ax::bindings {

void bind_map(nb::module_& m) {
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
