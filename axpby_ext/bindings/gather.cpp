#include "bindings/module.h"
#include "families/gather/op.h"

namespace ax::bindings {
namespace {

class IndexingArguments : public Arguments {
 public:
  using Arguments::Arguments;

  [[nodiscard]] std::optional<int64_t> one_axis(nb::handle value) const {
    if (value.is_none()) return {};
    return integer("axis", value);
  }

  [[nodiscard]] IndexMode mode(nb::handle value) const {
    if (!nb::isinstance<nb::str>(value)) wrong_type("mode", "a str", value);
    if (value.equal(nb::str("fill"))) return IndexMode::fill;
    if (value.equal(nb::str("clip"))) return IndexMode::clip;
    if (value.equal(nb::str("raise"))) return IndexMode::raise;
    fail(op(), "mode must be 'fill', 'clip' or 'raise', got ", text_of(nb::repr(value)), ".");
  }

  [[nodiscard]] FillValue fill_value(nb::handle value) const {
    if (value.is_none()) return {};
    // NumPy's bool is no Number.
    if (std::string_view(Py_TYPE(value.ptr())->tp_name).starts_with("numpy.bool")) {
      return int64_t{PyObject_IsTrue(value.ptr())};
    }
    const nb::module_ numbers = nb::module_::import_("numbers");
    if (nb::isinstance(value, numbers.attr("Integral"))) {
      const nb::int_ whole(value);
      if (int64_t n = 0; nb::try_cast(whole, n)) return n;
      if (uint64_t n = 0; nb::try_cast(whole, n)) return n;
    }
    if (nb::isinstance(value, numbers.attr("Real"))) return number("fill_value", value);
    if (!nb::isinstance(value, numbers.attr("Complex"))) {
      wrong_type("fill_value", "a number or None", value);
    }
    return std::complex(number("fill_value", value.attr("real")),
                        number("fill_value", value.attr("imag")));
  }

  // A Python scalar keeps the precision that `a` is summed in.
  [[nodiscard]] mx::array values(nb::handle value, const mx::array& a) const {
    if (!is_integer(type_of(a)) && (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr()))) {
      return mx::array(number("values", value), a.dtype() == mx::float64 ? a.dtype() : mx::float32);
    }
    return array("values", value);
  }
};

// mode="raise" waits for the indices, and other threads may run meanwhile.
template <class F>
mx::array call(IndexMode mode, F op) {
  if (mode != IndexMode::raise) return op();
  const nb::gil_scoped_release release;
  return op();
}

mx::array take(nb::handle a, nb::handle indices, nb::handle axis, nb::handle mode,
               nb::handle fill_value, nb::handle stream) {
  const IndexingArguments in("take_along_axis", stream);
  const mx::array table = in.array("a", a);
  const mx::array picks = in.array("indices", indices);
  const auto along = in.one_axis(axis);
  const IndexMode how = in.mode(mode);
  const FillValue fill = in.fill_value(fill_value);
  return call(how, [&] { return take_along_axis(table, picks, along, how, fill, in.stream()); });
}

mx::array scatter(nb::handle a, nb::handle indices, nb::handle values, nb::handle axis,
                  nb::handle mode, nb::handle stream) {
  const IndexingArguments in("scatter_add_along_axis", stream);
  const mx::array table = in.array("a", a);
  const mx::array picks = in.array("indices", indices);
  const mx::array terms = in.values(values, table);
  const auto along = in.one_axis(axis);
  const IndexMode how = in.mode(mode);
  return call(how,
              [&] { return scatter_add_along_axis(table, picks, terms, along, how, in.stream()); });
}

}  // namespace

void bind_gather(nb::module_& m) {
  const std::string axis_and_mode =
      "axis: int | None = -1, *, mode: Literal['fill', 'clip', 'raise'] = 'fill'";
  m.def("take_along_axis", take, arg("a"), arg("indices"), arg("axis") = -1, nb::kw_only(),
        arg("mode") = "fill", arg("fill_value") = nb::none(), arg("stream") = nb::none(),
        nb::sig(signature("take_along_axis", "a: ArrayLike, indices: ArrayLike, " + axis_and_mode +
                                                 ", fill_value: complex | None = None")
                    .c_str()),
        R"(The elements of ``a`` at ``indices`` along an axis, never from outside ``a``.

``indices`` has any integer dtype and as many dimensions as ``a``; the other
axes broadcast. With ``axis=None`` it has one, and indexes ``a`` as if flat.
Negative indices count from the end. ``mode`` says what one out of range does:

- ``"fill"`` gives ``fill_value`` and no gradient. The default is NaN, the
  lowest signed value, the highest unsigned value or True.
- ``"clip"`` takes the nearest element.
- ``"raise"`` evaluates the indices at the call and raises ``IndexError``. It
  cannot take indices traced by ``mx.compile`` or ``mx.vmap``.

>>> ax.take_along_axis(mx.array([10.0, 20.0, 30.0]), mx.array([2, -3, 3]))
array([30, 10, nan], dtype=float32))");

  m.def("scatter_add_along_axis", scatter, arg("a"), arg("indices"), arg("values"),
        arg("axis") = -1, nb::kw_only(), arg("mode") = "fill", arg("stream") = nb::none(),
        nb::sig(signature("scatter_add_along_axis",
                          "a: ArrayLike, indices: ArrayLike, values: ArrayLike, " + axis_and_mode)
                    .c_str()),
        R"(``a`` with ``values`` added at ``indices``: the transpose of ``take_along_axis``.

The result has the shape and dtype of ``a``. ``values`` broadcasts to the shape
of ``take_along_axis(a, indices, axis)``, and ``indices``, ``axis`` and ``mode``
are as there, with ``"fill"`` dropping what is out of range.

Duplicates add up: half types in float32, rounded once; integers in their own
type, wrapping; bool by ``or``. The CPU adds in the order of the indices. A GPU
adds in any order, so the last bits of a float sum may vary from run to run.

>>> ax.scatter_add_along_axis(mx.zeros(3), mx.array([2, 0, 2, 7]), 1.5)
array([1.5, 0, 3], dtype=float32))");

  m.def(
      "embedding",
      [](nb::handle weight, nb::handle indices, nb::handle stream) {
        const Arguments in("embedding", stream);
        const mx::array table = in.array("weight", weight);
        return embedding(table, in.array("indices", indices), in.stream());
      },
      arg("weight"), arg("indices"), nb::kw_only(), arg("stream") = nb::none(),
      nb::sig(signature("embedding", "weight: ArrayLike, indices: ArrayLike").c_str()),
      R"(``weight[indices]``, with NaN for an index out of range.

``indices`` has any shape and integer dtype. It is ``take_along_axis`` of whole
rows, so the gradient adds the rows of repeated indices in float32.

>>> ax.embedding(mx.array([[1.0, 2.0], [3.0, 4.0]]), mx.array([-1, 0, 2])).tolist()
[[3.0, 4.0], [1.0, 2.0], [nan, nan]])");
}

}  // namespace ax::bindings
