// Python functions that are to be fused, for the bindings that take one.
#pragma once

#include "core/pytree.h"

namespace ax::bindings {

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
