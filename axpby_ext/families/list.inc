// Each adds one family of functions to the module.
#pragma once

#include <nanobind/nanobind.h>

namespace ax::bindings {

void bind_linear(nanobind::module_& m);
void bind_unary(nanobind::module_& m);
void bind_reduce(nanobind::module_& m);
void bind_gather(nanobind::module_& m);
void bind_loss(nanobind::module_& m);
void bind_tree(nanobind::module_& m);
void bind_runtime(nanobind::module_& m);

}  // namespace ax::bindings
