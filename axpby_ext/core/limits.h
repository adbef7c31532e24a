// The thresholds by which loops and kernels are chosen. They are data so that tests can lower them
// and reach every path with small arrays. A family defines its own beside the code that reads them.
#pragma once

#include <cstdint>

// Defines `limits::name`, in namespace ax. Only the tests and `check` change it, while nothing is
// being evaluated.
#define AX_LIMIT(name, value)                                 \
  namespace limits {                                          \
  inline int64_t name = (value);                              \
  inline const NamedLimit named_##name{#name, &limits::name}; \
  }

namespace ax {

// All of them form a list, by which Python finds one.
struct NamedLimit {
  NamedLimit(const char* name, int64_t* value) noexcept : name(name), value(value), next(first) {
    first = this;
  }

  static inline const NamedLimit* first = nullptr;

  const char* name;
  int64_t* value;
  const NamedLimit* next;
};

// The value of a limit that follows the GPU unless it has been set.
constexpr int64_t kFromHardware = 0;

constexpr int64_t limit_or(int64_t limit, int64_t from_hardware) {
  return limit != kFromHardware ? limit : from_hardware;
}

// Elements that repay waking one more CPU thread.
AX_LIMIT(thread_grain, 1 << 16)

// The largest offset that a GPU kernel holds in 32 bits, with room for a last tile.
AX_LIMIT(max_offset_32, (1LL << 31) - (1 << 16))

// Threadgroups in a row of the grid. Metal cuts a row of 2^32 threads short.
AX_LIMIT(max_grid_width, 1 << 22)

}  // namespace ax
