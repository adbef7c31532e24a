#include "bindings/module.h"
#include "families/arithmetic/reductions.h"
#include "families/fuse/compiler.h"

namespace ax::bindings {
namespace {

struct Summary {
  Reduction reduction;
  const char* text;
};

constexpr std::array kSummaries = {
    Summary{Reduction::sum,
            R"(The sum over the axes, within 4 epsilons of the sum of the magnitudes.

Integer sums wrap as MLX's do.

>>> ax.sum(mx.array([[1.0, -2.0], [3.0, 4.0]]), 0, map=ax.square)
array([10, 20], dtype=float32))"},
    Summary{Reduction::mean,
            R"(The mean over the axes. That of integers is a float32 and does not wrap.

>>> ax.mean(mx.ones((70000, 2), mx.float16), 0)
array([1, 1], dtype=float16))"},
    Summary{Reduction::prod, R"(The product over the axes. It overflows only if the result does.

Integer products wrap as MLX's do. Derivatives are right where factors are 0.)"},
    Summary{Reduction::min, R"(The least element over the axes, which must not be empty.

NaN propagates. Ties share the gradient equally.)"},
    Summary{Reduction::max, R"(The greatest element over the axes, which must not be empty.

NaN propagates. Ties share the gradient equally.

>>> ax.max(mx.array([[1, -5], [3, 4]]), 0, map=ax.abs)
array([3, 5], dtype=int32))"},
    Summary{Reduction::all, "Whether no element over the axes is zero."},
    Summary{Reduction::any, "Whether some element over the axes is not zero."},
    Summary{Reduction::logsumexp,
            R"(``log(sum(exp(a)))`` over the axes, in one pass and without overflow.

An empty or all ``-inf`` slice gives ``-inf``, with gradient 0.)"},
    Summary{Reduction::var, "The variance over the axes, in one pass and without cancellation."},
    Summary{Reduction::std_dev,
            R"(The standard deviation over the axes, in one pass and without cancellation.

Where it is 0, so is its gradient.)"},
};

constexpr const char* kAxes = "axis: int | Sequence[int] | None";
constexpr const char* kMapParameter = "map: Callable[..., array] | None = None";
constexpr const char* kDtypeParameter = "dtype: Dtype | None = None";

constexpr const char* kDdofDoc =
    "\n\nThe divisor is the number of elements less ``ddof``, or less ``correction`` if\nthat is "
    "given.";
constexpr const char* kMapDoc =
    "\n\n``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.\n"
    "It is applied in the same pass, in float32, with no temporary.";
constexpr const char* kDtypeDoc =
    "\n\n``dtype`` is the float type of the result. Half types are accumulated in float32\n"
    "and rounded once.";

std::optional<std::vector<int64_t>> to_axes(const Arguments& in, nb::handle axis) {
  if (axis.is_none()) return std::nullopt;
  const bool is_text = nb::isinstance<nb::str>(axis) || nb::isinstance<nb::bytes>(axis);
  if (!is_text && PySequence_Check(axis.ptr()) != 0 && PySequence_Size(axis.ptr()) >= 0) {
    std::vector<int64_t> axes;
    for (const nb::handle item : axis) axes.push_back(in.integer("axis", item));
    return axes;
  }
  PyErr_Clear();  // a 0-d array has no length
  if (PyIndex_Check(axis.ptr()) == 0)
    in.wrong_type("axis", "an integer, a sequence of them or None", axis);
  return std::vector{in.integer("axis", axis)};
}

// The arguments that all reductions have. Those that one lacks are None.
struct Call {
  nb::handle axis;
  nb::handle keepdims;
  nb::handle map;
  nb::handle dtype;

  [[nodiscard]] ReduceOptions options(const Arguments& in) const {
    return {to_axes(in, axis), in.flag("keepdims", keepdims), in.dtype("dtype", dtype)};
  }

  [[nodiscard]] Arrays run(Reduction reduction, nb::handle a, nb::handle stream,
                           nb::handle ddof = nb::int_(0), const char* ddof_name = "ddof") const {
    const Arguments in(name_of(reduction), stream);
    ReduceOptions chosen = options(in);
    chosen.ddof = in.integer(ddof_name, ddof);
    if (const std::optional<Map> ours = map.is_none() ? Map::identity : unary_map(map)) {
      chosen.map = *ours;
      return reduce(reduction, in.array("a", a), chosen, in.stream());
    }
    const PythonFunction function(in, "map", map);
    const auto whole = [&](const Arrays& x) {
      return reduce(reduction, function.as_array(function.call(x)), chosen, in.stream());
    };
    return fuse(in.op(), "map", whole, {in.array("a", a)}, in.stream()).results();
  }
};

void define(nb::module_& m, Reduction reduction, const std::string& summary) {
  using Object = nb::handle;
  const char* name = name_of(reduction);
  const std::string leading =
      std::string("a: ArrayLike, /, ") + kAxes + " = None, keepdims: bool = False, ";
  const auto def = [&](auto function, const std::string& rest, const std::string& doc,
                       const auto&... arguments) {
    m.def(name, function, nb::arg().none(), arg("axis") = nb::none(), arg("keepdims") = false,
          arguments..., arg("stream") = nb::none(),
          nb::sig(signature(name, leading + rest).c_str()), doc.c_str());
  };
  const std::string both = std::string(kMapParameter) + ", " + kDtypeParameter;
  if (reduction == Reduction::all || reduction == Reduction::any) {
    def(
        [reduction](Object a, Object axis, Object keepdims, Object map, Object stream) {
          return Call{axis, keepdims, map, nb::none()}.run(reduction, a, stream)[0];
        },
        std::string("*, ") + kMapParameter, summary + kMapDoc, nb::kw_only(),
        arg("map") = nb::none());
  } else if (reduction == Reduction::var || reduction == Reduction::std_dev) {
    def(
        [reduction](Object a, Object axis, Object keepdims, Object ddof, Object correction,
                    Object map, Object dtype, Object stream) {
          const Call call{axis, keepdims, map, dtype};
          return correction.is_none() ? call.run(reduction, a, stream, ddof)[0]
                                      : call.run(reduction, a, stream, correction, "correction")[0];
        },
        "ddof: int = 0, *, correction: int | None = None, " + both,
        summary + kDdofDoc + kMapDoc + kDtypeDoc, arg("ddof") = 0, nb::kw_only(),
        arg("correction") = nb::none(), arg("map") = nb::none(), arg("dtype") = nb::none());
  } else {
    def(
        [reduction](Object a, Object axis, Object keepdims, Object map, Object dtype,
                    Object stream) {
          return Call{axis, keepdims, map, dtype}.run(reduction, a, stream)[0];
        },
        "*, " + both, summary + kMapDoc + kDtypeDoc, nb::kw_only(), arg("map") = nb::none(),
        arg("dtype") = nb::none());
  }
}

}  // namespace

void bind_reduce(nb::module_& m) {
  using Object = nb::handle;
  for (const Summary& summary : kSummaries) define(m, summary.reduction, summary.text);

  m.def(
      "moments",
      [](Object a, Object axis, Object keepdims, Object ddof, Object map, Object dtype,
         Object stream) {
        const Arrays results =
            Call{axis, keepdims, map, dtype}.run(Reduction::moments, a, stream, ddof);
        return nb::make_tuple(results[0], results[1]);
      },
      arg("a"), arg("axis") = nb::none(), arg("keepdims") = false, arg("ddof") = 0, nb::kw_only(),
      arg("map") = nb::none(), arg("dtype") = nb::none(), arg("stream") = nb::none(),
      nb::sig(signature("moments",
                        std::string("a: ArrayLike, ") + kAxes +
                            " = None, keepdims: bool = False, ddof: int = 0, *, " + kMapParameter +
                            ", " + kDtypeParameter,
                        "tuple[array, array]")
                  .c_str()),
      (std::string(R"(``(mean, var)`` over the axes, from one pass and without cancellation.

>>> ax.moments(mx.array([10001.0, 10003.0]))
(array(10002, dtype=float32), array(1, dtype=float32)))") +
       kMapDoc + kDtypeDoc)
          .c_str());

  m.def(
      "vecdot",
      [](Object a, Object b, Object axis, Object keepdims, Object dtype, Object stream) {
        const Arguments in("vecdot", stream);
        const auto [first, second, promoted] = in.pair("a", a, "b", b);
        return vecdot(first, second, promoted, Call{axis, keepdims, nb::none(), dtype}.options(in),
                      in.stream());
      },
      nb::arg().none(), nb::arg().none(), arg("axis") = -1, nb::kw_only(), arg("keepdims") = false,
      arg("dtype") = nb::none(), arg("stream") = nb::none(),
      nb::sig(signature("vecdot", std::string("a: ArrayLike, b: ArrayLike, /, ") + kAxes +
                                      " = -1, *, keepdims: bool = False, " + kDtypeParameter)
                  .c_str()),
      (std::string(R"(``sum(conj(a) * b, axis)`` with no temporary. ``a`` and ``b`` broadcast.

>>> ax.vecdot(mx.array([[1, 2], [3, 4]]), mx.array([10, 1]))
array([12, 34], dtype=int32))") +
       kDtypeDoc)
          .c_str());
}

}  // namespace ax::bindings
