// What the files of the Python module share. Each binds one group of ops.
#pragma once

#include "bindings/pytree.h"
#include "math/maps.h"

namespace ax::bindings {

void bind_elementwise(nb::module_& m);
void bind_reduce(nb::module_& m);
void bind_gather(nb::module_& m);
void bind_loss(nb::module_& m);
void bind_fuse(nb::module_& m);
void bind_tree(nb::module_& m);
void bind_layer(nb::module_& m);
void bind_matmul(nb::module_& m);
void bind_graph(nb::module_& m);
void bind_patch(nb::module_& m);
void bind_runtime(nb::module_& m);

// The map of one of the module's unary functions. Empty for anything else.
std::optional<Map> unary_map(nb::handle callable);

// A function that is to be fused.
class PythonFunction {
 public:
  PythonFunction(const Arguments& in, const char* name, nb::handle callable);

  // What it returns for placeholders.
  [[nodiscard]] nb::object call(const Arrays& arguments) const;

  // Something that it returned, which must be an array.
  [[nodiscard]] mx::array as_array(nb::handle result) const;

 private:
  const char* op_;
  const char* name_;
  nb::handle callable_;
};

}  // namespace ax::bindings
