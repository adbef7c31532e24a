#include "runtime/fiber.h"

#include <sys/mman.h>

#include <new>
#include <utility>
#include <vector>

#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define AX_TELL_SANITIZER(call) call
#else
#define AX_TELL_SANITIZER(call)
#endif

namespace emulator {
namespace {

namespace context = boost::context::detail;

constexpr size_t kGuardBytes = 64 << 10;
// Stacks start at different offsets in a page, or their tops would share a few cache sets.
constexpr size_t kStagger = 320;
constexpr size_t kStaggers = 64;

// The last freed is the next used, so threads that never pause all run on one warm stack.
std::vector<std::byte*>& spare_stacks() {
  static auto& stacks = *new std::vector<std::byte*>;
  return stacks;
}

std::byte* take_stack(size_t bytes) {
  if (!spare_stacks().empty()) {
    std::byte* stack = spare_stacks().back();
    spare_stacks().pop_back();
    return stack;
  }
  static size_t count = 0;
  void* pages = mmap(nullptr, kGuardBytes + bytes + kStagger * kStaggers, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  mprotect(pages, kGuardBytes, PROT_NONE);
  return static_cast<std::byte*>(pages) + kGuardBytes + count++ % kStaggers * kStagger;
}

}  // namespace

void Fiber::reset(void (*function)()) {
  if (stack_ != nullptr) {
    AX_TELL_SANITIZER(__asan_unpoison_memory_region(stack_, kStackBytes));
    release_stack();
  }
  function_ = function;
}

void Fiber::release_stack() { spare_stacks().push_back(std::exchange(stack_, nullptr)); }

void Fiber::resume() {
  if (stack_ == nullptr) {
    stack_ = take_stack(kStackBytes);
    other_ = context::make_fcontext(stack_ + kStackBytes, kStackBytes, enter);
  }
  [[maybe_unused]] void* saved = nullptr;
  AX_TELL_SANITIZER(__sanitizer_start_switch_fiber(&saved, stack_, kStackBytes));
  other_ = context::jump_fcontext(other_, this).fctx;
  AX_TELL_SANITIZER(__sanitizer_finish_switch_fiber(saved, nullptr, nullptr));
  if (finished()) release_stack();
}

// These two never return from a fiber's last switch, so they must leave no red zones on its stack.
[[clang::no_sanitize("address")]] void Fiber::enter(context::transfer_t from) {
  Fiber& self = *static_cast<Fiber*>(from.data);
  AX_TELL_SANITIZER(
      __sanitizer_finish_switch_fiber(nullptr, &self.caller_stack_, &self.caller_stack_bytes_));
  self.other_ = from.fctx;
  self.first_frame_ = __builtin_frame_address(0);
  self.function_();
  self.function_ = nullptr;
  self.pause();
}

[[clang::no_sanitize("address")]] void Fiber::pause() {
  [[maybe_unused]] void* saved = nullptr;
  AX_TELL_SANITIZER(__sanitizer_start_switch_fiber(finished() ? nullptr : &saved, caller_stack_,
                                                   caller_stack_bytes_));
  other_ = context::jump_fcontext(other_, nullptr).fctx;
  AX_TELL_SANITIZER(__sanitizer_finish_switch_fiber(saved, nullptr, nullptr));
}

uint64_t Fiber::call_site() const {
  struct Frame {
    const Frame* caller;
    uint64_t return_address;
  };
  constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
  const auto* frame = static_cast<const Frame*>(__builtin_frame_address(0));
  for (; frame != first_frame_; frame = frame->caller) {
    hash = (hash + frame->return_address) * kMixer;
  }
  return hash;
}

}  // namespace emulator
