#include <algorithm>

#include "bindings/module.h"
#include "core/internals/tracing.h"
#include "families/arithmetic/unary.h"
#include "families/fuse/compiler.h"

namespace ax::bindings {
namespace {

// What a check of a dtype raises. A Ctrl-C, or the error of another signal's handler, is not.
bool is_refusal(const nb::python_error& error) {
  const std::array types = {PyExc_AssertionError, PyExc_LookupError, PyExc_RuntimeError,
                            PyExc_TypeError, PyExc_ValueError};
  return std::ranges::any_of(types, [&](PyObject* type) { return error.matches(type); });
}

}  // namespace

PythonFunction::PythonFunction(const Arguments& in, const char* name, nb::handle callable)
    : op_(in.op()), name_(name), callable_(callable) {
  if (PyCallable_Check(callable.ptr()) == 0) in.wrong_type(name, "a function", callable);
}

nb::object PythonFunction::call(const Arrays& arguments) const {
  nb::list list;
  for (const mx::array& argument : arguments) list.append(argument);
  try {
    if (!KeptNumbers::are_wanted()) return callable_(*list);
    return nb::module_::import_("mlx_axpby._numbers").attr("call_keeping_numbers")(callable_, list);
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) || !internals::is_eval_refusal(text_of(error.value()))) {
      if (is_refusal(error)) throw Refusal();
      throw;
    }
    nb::raise_from(error, PyExc_ValueError,
                   "[%s] %s reads an array's value, as a Python branch on it does. While it is "
                   "traced, its arrays have none. Use mx.where.",
                   op_, name_);
  }
}

mx::array PythonFunction::as_array(nb::handle result) const {
  if (!nb::isinstance<mx::array>(result))
    fail<TypeError>(op_, name_, " must return arrays, got ", text_of(nb::inst_name(result)), ".");
  return nb::cast<mx::array>(result);
}

void bind_fuse(nb::module_& m) {
  m.def(
      "_fuse",
      [](const char* op, nb::handle fn, const nb::tuple& arrays, nb::handle stream) {
        const Arguments in(op, stream);
        const PythonFunction function(in, "fn", fn);
        Arrays arguments;
        for (const nb::handle a : arrays) arguments.push_back(in.array("argument", a));
        std::optional<Pytree> returned;  // by the first call
        const auto flat = [&](const Arrays& placeholders) {
          const Pytree tree(op, "fn's result", function.call(placeholders));
          if (!returned) returned = tree;
          return tree.leaves().arrays;
        };
        Arrays results = fuse(op, "fn", flat, arguments, in.stream()).results();
        return returned.value().with_leaves(std::move(results));
      },
      nb::arg("op"), arg("fn"), nb::arg("arrays"), arg("stream"),
      nb::sig("def _fuse(op: str, fn: Callable[..., Any], arrays: tuple[array, ...], stream: "
              "object) -> Any"));

  m.def("_keep_number", KeptNumbers::round, nb::arg("number"), nb::arg("dtype"),
        nb::sig("def _keep_number(number: float, dtype: Dtype) -> array"));

  m.def(
      "_round_stochastically",
      [](const mx::array& x, const mx::array& first, const mx::array& second, nb::handle dtype,
         nb::handle stream) {
        const Arguments in("stochastic_round", stream);
        return round_stochastically(x, first, second, in.dtype("dtype", dtype).value(),
                                    in.stream());
      },
      nb::arg("x"), nb::arg("first"), nb::arg("second"), arg("dtype"), arg("stream") = nb::none(),
      nb::sig(
          signature("_round_stochastically", "x: array, first: array, second: array, dtype: Dtype")
              .c_str()));
}

}  // namespace ax::bindings
