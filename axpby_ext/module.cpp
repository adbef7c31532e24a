// The Python module: each family's functions, then the settings.
#include "core/arguments.h"
#include "core/internals/python_module.h"

namespace ax::bindings {

#define AX_FAMILY(name) void bind_##name(nb::module_& m);
#include "families/list.inc"
#undef AX_FAMILY

void bind_runtime(nb::module_& m);

}  // namespace ax::bindings

NB_MODULE(_ext, m) {
  using namespace ax::bindings;

  ax::internals::import_mlx();

  nb::register_exception_translator([](const std::exception_ptr& error, void* /*payload*/) {
    try {
      std::rethrow_exception(error);
    } catch (const ax::TypeError& wrong) {
      PyErr_SetString(PyExc_TypeError, wrong.what());
    }
  });

#define AX_FAMILY(name) bind_##name(m);
#include "families/list.inc"  // NOLINT(readability-duplicate-include)
#undef AX_FAMILY
  bind_runtime(m);
}
