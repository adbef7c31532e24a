// One launch of a kernel, as the command encoder records it.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace emulator {

constexpr size_t kMaxGroupMemory = 32 << 10;

struct Dispatch;

// A kernel with values for its function constants.
struct Pipeline {
  std::string name;
  void (*entry)() = nullptr;
  size_t max_threads = 0;
  std::vector<std::pair<uint32_t*, uint32_t>> constants;  // each variable, and its value
  std::span<const std::byte> image;                       // holds the program-scope constants
  void (*run)(Dispatch&) = nullptr;                       // its library's emulator_run
};

// What is in a buffer slot: an array, or bytes.
struct Binding {
  int slot = 0;
  bool writable = false;

  std::byte* buffer = nullptr;  // null for bytes
  std::weak_ptr<const void> owner;
  int64_t misalignment = 0;  // of the buffer's start, as the GPU sees it
  // Offsets in the buffer: of the first element, and around all that the array's strides reach.
  int64_t first = 0;
  int64_t begin = 0;
  int64_t end = 0;

  std::vector<std::byte> bytes;
};

using Extent = std::array<size_t, 3>;

struct Dispatch {
  const Pipeline* pipeline = nullptr;
  std::vector<Binding> bindings;
  Extent grid{};                 // in threadgroups
  Extent group{};                // in threads
  size_t group_array_bytes = 0;  // of the parameter [[threadgroup(0)]]
};

}  // namespace emulator

// Runs a dispatch to its end, or throws a Fault. Each library of kernels has a runtime of its own.
extern "C" __attribute__((visibility("default"))) void emulator_run(emulator::Dispatch& dispatch);
