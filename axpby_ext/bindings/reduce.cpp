#include "bindings/families.h"

namespace ax::bindings {

void bind_reduce(nanobind::module_& /*m*/) {}

}  // namespace ax::bindings
