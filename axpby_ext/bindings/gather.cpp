#include "bindings/families.h"

namespace ax::bindings {

void bind_gather(nanobind::module_& /*m*/) {}

}  // namespace ax::bindings
