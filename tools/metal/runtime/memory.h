// The memory that a kernel may touch. Each of its loads and stores is checked against this.
#pragma once

#include <cstdlib>
#include <memory>
#include <vector>

#include "runtime/dispatch.h"

namespace emulator {

struct Access {
  uintptr_t address;
  size_t size;
  bool writes;
};

struct Range {
  uintptr_t begin = 0;
  size_t size = 0;

  [[nodiscard]] bool holds(const Access& access) const {
    return access.address - begin <= size - access.size && access.size <= size;
  }
};

struct Free {
  void operator()(std::byte* block) const { std::free(block); }
};

// Aligned as Metal's buffers are, and no longer than asked.
using Block = std::unique_ptr<std::byte, Free>;

// Copies of the bound buffers, each as far from a vector's boundary as it would be on a Mac.
// Slots that share a buffer share its copy.
class DeviceMemory {
 public:
  explicit DeviceMemory(std::vector<Binding>& bindings);

  // The value of a kernel's parameter: see emulator_buffer.
  [[nodiscard]] uintptr_t argument(int slot, size_t size, bool writable) const;

  [[nodiscard]] bool allows(const Access& access) const {
    for (const Range& range : access.writes ? writable_ : readable_) {
      if (range.holds(access)) return true;
    }
    return false;
  }

  // What is wrong with an access that is not allowed.
  [[nodiscard]] std::string explain(const Access& access) const;

  void write_back() const;

 private:
  struct View {
    const Binding* binding;
    std::byte* start;  // the copy of the byte at binding->begin
    Range range;
  };

  void copy_in(std::span<const Binding> sharing);

  std::vector<Block> blocks_;
  std::vector<View> views_;
  std::vector<Range> readable_;
  std::vector<Range> writable_;
};

// Threadgroup variables. They start as NaNs, and remember who touched each byte since the last
// barrier, so that a race is found whichever thread runs first.
class GroupMemory {
 public:
  // The thread of atomic accesses, which do not race with each other.
  static constexpr int kAtomic = -1;

  void start_group();

  uintptr_t allocate(int id, size_t size);

  void barrier() { ++epoch_; }

  // Whether the access lies within a variable. Stops the kernel if it races.
  bool record(const Access& access, int thread);

 private:
  static constexpr int kSeveral = -2;

  struct Touch {
    uint64_t epoch = 0;
    int thread = 0;
  };

  struct History {
    Touch read;
    Touch write;
  };

  struct Variable {
    int id;
    Block block;
    Range range;
    std::vector<History> bytes;
  };

  void check_race(const Touch& earlier, const char* verb, const Access& access, int thread) const;

  std::vector<Variable> variables_;
  size_t total_ = 0;
  uint64_t epoch_ = 1;
};

}  // namespace emulator
