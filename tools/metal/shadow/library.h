// The emulator's metallib: a shared library of compiled kernels and runtime/.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "runtime/dispatch.h"

namespace emulator {

class Library {
 public:
  explicit Library(const std::filesystem::path& path);

  // What Metal's run-time compiler would make of a family's source and a last line that
  // instantiates one entry point.
  static Library from_source(const std::string& source);

  [[nodiscard]] Pipeline specialise(const std::string& kernel, const std::string& name,
                                    const std::map<size_t, uint32_t>& constants) const;

 private:
  template <class T>
  T* find(const std::string& symbol) const;

  void* handle_;
  std::string only_kernel_;  // if not empty, the others were not asked for
};

}  // namespace emulator
