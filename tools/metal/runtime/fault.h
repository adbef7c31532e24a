// How the emulator reports a broken rule.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace emulator {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

struct Fault : std::runtime_error {
  explicit Fault(const std::string& what) : std::runtime_error("[Metal emulator] " + what) {}
};

// Abandons the kernel whose thread is running. Its dispatch throws a Fault that says who did
// `what`.
[[noreturn]] void stop_kernel(const std::string& what);

}  // namespace emulator
