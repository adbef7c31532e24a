// The Python module.
#include "bindings/module.h"

#include "core/internals/python_module.h"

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

  bind_elementwise(m);
  bind_reduce(m);
  bind_gather(m);
  bind_loss(m);
  bind_fuse(m);
  bind_tree(m);
  bind_layer(m);
  bind_matmul(m);
  bind_graph(m);
  bind_patch(m);
  bind_runtime(m);
}
