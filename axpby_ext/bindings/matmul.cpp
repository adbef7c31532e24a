#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/module.h"
#include "families/matmul/blas.h"
#include "families/matmul/low_rank.h"
#include "families/matmul/op.h"
#include "families/matmul/scan.h"

namespace ax::bindings {
namespace {

// The BLAS is loaded by the first matmul on a CPU stream, so that a GPU's user never waits for it.
// The Python side finds it, and warns if it cannot.
Arguments arguments_of(const char* op, nb::handle stream) {
  const Arguments in(op, stream);
  if (in.stream().device == mx::Device::cpu && !cpu::blas::is_loaded())
    nb::module_::import_("mlx_axpby._blas").attr("load_or_warn")();
  return in;
}

std::optional<int64_t> maybe_integer(const Arguments& in, const char* name, nb::handle value) {
  if (value.is_none()) return {};
  return in.integer(name, value);
}

QuantizationOptions options_of(const Arguments& in, nb::handle transpose, nb::handle group_size,
                               nb::handle bits, nb::handle mode) {
  if (!nb::isinstance<nb::str>(mode)) in.wrong_type("mode", "a string", mode);
  return {in.flag("transpose", transpose), maybe_integer(in, "group_size", group_size),
          maybe_integer(in, "bits", bits), text_of(mode)};
}

mx::array quantized(nb::handle x, nb::handle w, nb::handle scales, nb::handle biases,
                    nb::handle transpose, nb::handle group_size, nb::handle bits, nb::handle mode,
                    nb::handle stream) {
  const Arguments in = arguments_of("quantized_matmul", stream);
  const Arrays arrays = {in.array("x", x), in.array("w", w), in.array("scales", scales)};
  const QuantizationOptions options = options_of(in, transpose, group_size, bits, mode);
  return quantized_matmul(arrays[0], arrays[1], arrays[2], in.maybe_array("biases", biases),
                          options, in.stream());
}

// What _experts/ is written in, on the default stream.
void bind_grouped(nb::module_& m) {
  using Array = const mx::array&;
  m.def(
      "_grouped_matmul",
      [](Array experts, Array rows, Array weights) {
        const Arguments in = arguments_of("gather_mm", nb::none());
        return grouped_matmul(rows, weights, experts, in.stream());
      },
      nb::sig("def _grouped_matmul(experts: array, rows: array, weights: array, "
              "/) -> array"));
  m.def(
      "_grouped_quantized_matmul",
      [](Array experts, Array rows, const Arrays& tables, const nb::tuple& format) {
        const Arguments in = arguments_of("gather_qmm", nb::none());
        const auto biases = tables.size() > 2 ? std::optional(tables[2]) : std::nullopt;
        return grouped_quantized_matmul(rows, tables.at(0), tables.at(1), biases,
                                        options_of(in, format[0], format[1], format[2], format[3]),
                                        experts, in.stream());
      },
      nb::sig("def _grouped_quantized_matmul(experts: array, rows: array, tables: "
              "list[array], format: tuple[bool, int | None, int | None, str], /) -> array"));
  m.def(
      "_sum_rows",
      [](Array table, Array places, Array owners) {
        return sum_rows(table, places, owners, mx::to_stream({}));
      },
      nb::sig("def _sum_rows(table: array, places: array, owners: array, /) -> array"));
}

// Each gives None where its kernels do not apply. They run on the default stream.
void bind_cuda_kernels(nb::module_& m) {
  using Array = const mx::array&;
  m.def(
      "_low_rank_update",
      [](Array x, Array base, Array a, Array b, double scale) {
        return low_rank_update(x, base, a, b, scale, mx::to_stream({}));
      },
      nb::sig("def _low_rank_update(x: array, base: array, a: array, b: array, scale: float, "
              "/) -> array | None"));
  m.def(
      "_scan_chunks", [](const Arrays& inputs) { return scan_chunks(inputs, mx::to_stream({})); },
      nb::sig("def _scan_chunks(inputs: list[array], /) -> list[array] | None"));
  m.def(
      "_unit_lower_inverse",
      [](Array lower) { return unit_lower_inverse(lower, mx::to_stream({})); },
      nb::sig("def _unit_lower_inverse(lower: array, /) -> array | None"));
}

}  // namespace

void bind_matmul(nb::module_& m) {
  m.def(
      "matmul",
      [](nb::handle a, nb::handle b, nb::handle stream) {
        const Arguments in = arguments_of("matmul", stream);
        const mx::array left = in.array("a", a);
        return matmul(left, in.array("b", b), in.stream());
      },
      arg("a"), arg("b"), nb::kw_only(), arg("stream") = nb::none(),
      nb::sig(signature("matmul", "a: ArrayLike, b: ArrayLike").c_str()),
      R"(``a @ b``, as ``mx.matmul``, at the speed of a tuned BLAS on the CPU.

Half types are widened a tile at a time, added in float32 and rounded once.
Batches and views are read in place. On a GPU the kernels are MLX's.

>>> ax.matmul(mx.ones((2, 300), mx.bfloat16), mx.ones(300, mx.bfloat16))
array([300, 300], dtype=bfloat16))");

  m.def(
      "addmm",
      [](nb::handle c, nb::handle a, nb::handle b, nb::handle alpha, nb::handle beta,
         nb::handle stream) {
        const Arguments in = arguments_of("addmm", stream);
        const Arrays arrays = {in.array("c", c), in.array("a", a), in.array("b", b)};
        const std::array numbers = {in.number("alpha", alpha), in.number("beta", beta)};
        return addmm(arrays[0], arrays[1], arrays[2], numbers[0], numbers[1], in.stream());
      },
      arg("c"), arg("a"), arg("b"), arg("alpha") = 1.0, arg("beta") = 1.0, nb::kw_only(),
      arg("stream") = nb::none(),
      nb::sig(signature("addmm",
                        "c: ArrayLike, a: ArrayLike, b: ArrayLike, alpha: float = 1.0, "
                        "beta: float = 1.0")
                  .c_str()),
      R"(``alpha * (a @ b) + beta * c``, as ``mx.addmm``, computed like ``matmul``.

``c`` must broadcast to the shape of ``a @ b``. It joins the float32 sums, so
the result is rounded once.

>>> ax.addmm(mx.array([1.0, 2.0]), mx.ones((1, 3)), mx.ones((3, 2)), 0.5)
array([[2.5, 3.5]], dtype=float32))");

  m.def("quantized_matmul", quantized, arg("x"), arg("w"), arg("scales"),
        arg("biases") = nb::none(), arg("transpose") = true, arg("group_size") = nb::none(),
        arg("bits") = nb::none(), arg("mode") = "affine", nb::kw_only(), arg("stream") = nb::none(),
        nb::sig(signature("quantized_matmul",
                          "x: ArrayLike, w: ArrayLike, scales: ArrayLike, biases: ArrayLike | None "
                          "= None, transpose: bool = True, group_size: int | None = None, bits: "
                          "int | None = None, mode: str = 'affine'")
                    .c_str()),
        R"(``x @ weight.T``, or ``x @ weight``, for a weight from ``mx.quantize``.

It is ``mx.quantized_matmul``, for every mode and width, by way of a dense
matmul. The CPU dequantizes a tile at a time. CUDA dequantizes one weight at a
time, and a large one in parts, unless ``x`` has few rows. Nothing dequantized
is kept for the backward pass. On Metal it is MLX's call.

``x`` has a gradient, and in the affine mode so have ``scales`` and ``biases``.

>>> w, scales, biases = mx.quantize(mx.ones((2, 64)) * mx.array([[1], [2]]))
>>> ax.quantized_matmul(mx.ones(64), w, scales, biases)
array([64, 128], dtype=float32))");

  bind_grouped(m);
  bind_cuda_kernels(m);
  m.def("_load_blas", cpu::blas::load, nb::arg("path"));
  m.def("_describe_blas", cpu::blas::describe);
}

}  // namespace ax::bindings
