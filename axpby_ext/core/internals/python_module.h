// Exchanging arrays with MLX's Python module.
#pragma once

#include <nanobind/nanobind.h>

#include "mlx/array.h"

namespace ax::internals {

// MLX's classes are visible here only if both were built with compatible versions of nanobind.
// Otherwise the import would succeed and every call would fail.
// A change shows as: this error, at import.
inline void import_mlx() {
  nanobind::module_::import_("mlx.core");
  if (!nanobind::type<mlx::core::array>().is_valid()) {
    throw nanobind::import_error("it was built with nanobind " AX_NANOBIND_VERSION
                                 ", which does not match the nanobind inside MLX. AXPBY_NANOBIND "
                                 "chooses another version for the build");
  }
}

}  // namespace ax::internals
