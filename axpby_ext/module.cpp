#include "bindings/arguments.h"
#include "bindings/families.h"

NB_MODULE(_ext, m) {
  using namespace ax::bindings;

  // MLX's classes are visible here only if both were built with compatible versions of nanobind.
  // Otherwise the import would succeed and every call would fail.
  nb::module_::import_("mlx.core");
  if (!nb::type<mx::array>().is_valid()) {
    throw nb::import_error("it was built with nanobind " AX_NANOBIND_VERSION
                           ", which does not match the nanobind inside MLX");
  }

  nb::register_exception_translator([](const std::exception_ptr& error, void* /*payload*/) {
    try {
      std::rethrow_exception(error);
    } catch (const ax::TypeError& wrong) {
      PyErr_SetString(PyExc_TypeError, wrong.what());
    }
  });

  bind_linear(m);
  bind_unary(m);
  bind_reduce(m);
  bind_gather(m);
  bind_loss(m);
  bind_tree(m);
  bind_runtime(m);
}
