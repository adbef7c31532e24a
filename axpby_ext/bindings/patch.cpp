// What `patch` needs and Python cannot do, or not quickly enough.
#include <utility>

#include "bindings/module.h"

namespace ax::bindings {
namespace {

thread_local bool runs_stock_methods = false;

// The descriptor of a patched method. It chooses hundreds of times for each generated token, where
// a Python wrapper would cost a few percent.
struct Method {
  nb::object original;  // the class that was patched
  nb::object name;
  nb::object theirs;
  nb::object ours;
};

PyObject* bind_method(PyObject* self, PyObject* layer, PyObject* /*type*/) {
  const Method& method = *nb::inst_ptr<Method>(self);
  const nb::object current = nb::steal(PyObject_GetAttr(method.original.ptr(), method.name.ptr()));
  if (!current) return nullptr;
  // Ours stands in for `theirs` alone, and not for what has been put in its place since.
  nb::object chosen = runs_stock_methods || !current.is(method.theirs) ? current : method.ours;
  if (layer == nullptr || layer == Py_None) return chosen.release().ptr();
  const descrgetfunc get = Py_TYPE(chosen.ptr())->tp_descr_get;
  return get != nullptr ? get(chosen.ptr(), layer, nullptr) : chosen.release().ptr();
}

}  // namespace

void bind_patch(nb::module_& m) {
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_descr_get, reinterpret_cast<void*>(bind_method)}, {0, nullptr}}};
  nb::class_<Method>(m, "_Method", nb::type_slots(slots.data())).release();
  nb::delattr(m, "_Method");  // it is no part of the stub
  m.def(
      "_patched_method",
      [](nb::object original, nb::object name, nb::object theirs, nb::object ours) {
        return Method{std::move(original), std::move(name), std::move(theirs), std::move(ours)};
      },
      nb::sig("def _patched_method(original: type, name: str, theirs: Any, ours: Any, /) -> Any"));
  m.def("_run_stock_methods", [](bool on) { return std::exchange(runs_stock_methods, on); });

  // In Python, mx.array(a) would add a copy to the graph.
  m.def(
      "_assign_array", [](mx::array& to, const mx::array& from) { to = from; },
      nb::sig("def _assign_array(to: array, value: array, /) -> None"));
  m.def(
      "_is_same_array", [](const mx::array& a, const mx::array& b) { return a.id() == b.id(); },
      nb::sig("def _is_same_array(a: array, b: array, /) -> bool"));
}

}  // namespace ax::bindings
