// A call with a stack of its own, which can pause. Not thread-safe.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <cstdint>

namespace emulator {

class Fiber {
 public:
  // The next `resume` calls `function` from its start. A paused call is dropped, not unwound.
  void reset(void (*function)());

  // Runs until the function pauses or returns.
  void resume();

  // From within the function.
  void pause();

  [[nodiscard]] bool finished() const { return function_ == nullptr; }

  [[nodiscard]] bool on_stack(uintptr_t address) const {
    return address - reinterpret_cast<uintptr_t>(stack_) < kStackBytes;
  }

  // From within the function: a hash of the calls that led here.
  [[nodiscard]] uint64_t call_site() const;

 private:
  static constexpr size_t kStackBytes = 256 << 10;

  static void enter(boost::context::detail::transfer_t from);
  void release_stack();

  void (*function_)() = nullptr;
  std::byte* stack_ = nullptr;
  const void* first_frame_ = nullptr;
  boost::context::detail::fcontext_t other_ = nullptr;  // whichever side is not running
  // For AddressSanitizer.
  [[maybe_unused]] const void* caller_stack_ = nullptr;
  [[maybe_unused]] size_t caller_stack_bytes_ = 0;
};

}  // namespace emulator
