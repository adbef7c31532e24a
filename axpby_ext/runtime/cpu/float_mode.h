// A thread inherits its floating-point mode from the one that made it, and a library that was
// built with fast math may have set that to flush subnormals.
#pragma once

#include <cfenv>

namespace ax::cpu {

// While it lives, this thread rounds to nearest and keeps subnormals.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

}  // namespace ax::cpu
