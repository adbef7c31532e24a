// Runs a kernel, a threadgroup at a time, with a fiber for each thread.
#include "runtime/dispatch.h"

#include <pmmintrin.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "include/emulator_calls.h"
#include "runtime/fault.h"
#include "runtime/fiber.h"
#include "runtime/memory.h"

namespace emulator {
namespace {

// One in this many weak compare-and-exchanges fails, so that the loops around them are run.
constexpr int kSpuriousPeriod = 3;

// Threadgroup variables are numbered by their place in the source, which this is not.
constexpr int kGroupArray = -1;

// While it lives, this thread and the fibers that it starts take subnormal operands and results
// for 0, as Metal allows a GPU to. Conversions to and from half keep them, as Metal requires.
class FlushSubnormals {
 public:
  FlushSubnormals() {
    if (std::getenv("AXPBY_EMULATOR_KEEPS_SUBNORMALS") != nullptr) return;
    _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  }

  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

  ~FlushSubnormals() { _mm_setcsr(before_); }

 private:
  unsigned before_ = _mm_getcsr();
};

enum class Wait : uint8_t { nothing, barrier, simd };

struct Thread {
  Fiber fiber;
  Wait wait = Wait::nothing;
  uint64_t site = 0;  // where it waits
  uint32_t word = 0;  // what it offers to its SIMD-group
};

// The even numbers upwards and then the odd ones downwards: each runs before one neighbour or after
// it, so code that relies on either order goes wrong.
size_t scrambled(size_t turn, size_t count) {
  return 2 * turn < count ? 2 * turn : 2 * (count - turn) - 1;
}

size_t volume(const Extent& extent) { return extent[0] * extent[1] * extent[2]; }

size_t coordinate(size_t index, const Extent& extent, int axis) {
  for (int a = 0; a < axis; ++a) index /= extent[a];
  return index % extent[axis];
}

class Execution {
 public:
  explicit Execution(Dispatch& dispatch)
      : dispatch_(dispatch), device_(dispatch.bindings), threads_(volume(dispatch.group)) {}

  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  ~Execution() {
    for (Thread& thread : threads_) thread.fiber.reset(nullptr);
  }

  void run() {
    const size_t groups = volume(dispatch_.grid);
    for (size_t turn = 0; turn < groups; ++turn) {
      group_ = scrambled(turn, groups);
      run_group();
    }
    device_.write_back();
  }

  // The rest are called by the running thread.

  [[nodiscard]] const DeviceMemory& device_memory() const { return device_; }

  GroupMemory& group_memory() { return shared_; }

  uintptr_t group_array() {
    if (dispatch_.group_array_bytes == 0) stop("takes threadgroup memory that was given no length");
    return shared_.allocate(kGroupArray, dispatch_.group_array_bytes);
  }

  [[nodiscard]] size_t builtin(Builtin which, int axis) const {
    switch (which) {
      case Builtin::thread_position_in_grid:
        return coordinate(group_, dispatch_.grid, axis) * dispatch_.group[axis] +
               coordinate(member_, dispatch_.group, axis);
      case Builtin::threadgroup_position_in_grid: return coordinate(group_, dispatch_.grid, axis);
      case Builtin::threadgroups_per_grid: return dispatch_.grid[axis];
      case Builtin::threads_per_threadgroup: return dispatch_.group[axis];
      case Builtin::thread_index_in_threadgroup: return member_;
      case Builtin::thread_index_in_simdgroup: return member_ % kSimdWidth;
      case Builtin::simdgroup_index_in_threadgroup: return member_ / kSimdWidth;
    }
    return 0;
  }

  void barrier(bool orders_group_memory) {
    orders_group_memory_ = orders_group_memory;
    wait_for(Wait::barrier);
  }

  const uint32_t* exchange(uint32_t word) {
    threads_[member_].word = word;
    wait_for(Wait::simd);
    return lanes_.data();
  }

  void check(const Access& access, size_t alignment, bool atomic) {
    const bool aligned = (access.address & (alignment - 1)) == 0;
    if (aligned && (threads_[member_].fiber.on_stack(access.address) || device_.allows(access)))
      return;
    check_unusual(access, aligned, atomic);
  }

  bool fails_spuriously() { return ++exchanges_ % kSpuriousPeriod == 1; }

  [[noreturn]] void stop(const std::string& what) {
    stopped_ = what;
    while (true) threads_[member_].fiber.pause();
  }

 private:
  [[noreturn]] void fail(size_t member, const std::string& what) const {
    throw Fault(text(dispatch_.pipeline->name, ": thread ", member, " of threadgroup ", group_, " ",
                     what, "."));
  }

  // Out of line, because `check` is most of a kernel's time.
  [[gnu::noinline]] void check_unusual(const Access& access, bool aligned, bool atomic) {
    if (!aligned) stop(text("makes a misaligned access of ", access.size, " bytes"));
    if (shared_.record(access, atomic ? GroupMemory::kAtomic : static_cast<int>(member_))) return;
    const std::span image = dispatch_.pipeline->image;
    const Range constants{reinterpret_cast<uintptr_t>(image.data()), image.size()};
    if (access.writes || !constants.holds(access)) stop(device_.explain(access));
  }

  void wait_for(Wait wait) {
    Thread& thread = threads_[member_];
    thread.wait = wait;
    thread.site = thread.fiber.call_site();
    thread.fiber.pause();
  }

  // Whether these threads wait for this. If one does, all must, and at the same place.
  [[nodiscard]] bool all_wait(Wait wait, size_t first, size_t count, const char* place) const {
    const auto some = std::span(threads_).subspan(first, count);
    const auto waiting = std::ranges::find(some, wait, &Thread::wait);
    if (waiting == some.end()) return false;
    for (size_t i = 0; i < count; ++i) {
      if (some[i].wait != wait || some[i].site != waiting->site) {
        fail(first + i, text("does not reach the ", place, " where thread ",
                             first + (waiting - some.begin()), " waits"));
      }
    }
    return true;
  }

  // Up to the next barrier.
  void run_simdgroup(size_t first, size_t count) {
    while (true) {
      for (size_t turn = 0; turn < count; ++turn) {
        member_ = first + scrambled(turn, count);
        threads_[member_].wait = Wait::nothing;
        threads_[member_].fiber.resume();
        if (!stopped_.empty()) fail(member_, stopped_);
      }
      if (!all_wait(Wait::simd, first, count, "SIMD-group function")) return;
      if (count < kSimdWidth) fail(first, "calls a SIMD-group function in a partial SIMD-group");
      for (size_t lane = 0; lane < count; ++lane) lanes_[lane] = threads_[first + lane].word;
    }
  }

  void run_group() {
    const size_t count = threads_.size();
    const size_t simdgroups = (count + kSimdWidth - 1) / kSimdWidth;
    shared_.start_group();
    for (Thread& thread : threads_) thread.fiber.reset(dispatch_.pipeline->entry);
    while (true) {
      for (size_t turn = 0; turn < simdgroups; ++turn) {
        const size_t first = scrambled(turn, simdgroups) * kSimdWidth;
        run_simdgroup(first, std::min<size_t>(kSimdWidth, count - first));
      }
      if (!all_wait(Wait::barrier, 0, count, "barrier")) return;
      if (orders_group_memory_) shared_.barrier();
    }
  }

  const Dispatch& dispatch_;
  DeviceMemory device_;
  GroupMemory shared_;
  std::vector<Thread> threads_;
  size_t group_ = 0;
  size_t member_ = 0;  // the running thread
  std::array<uint32_t, kSimdWidth> lanes_{};
  bool orders_group_memory_ = false;
  uint64_t exchanges_ = 0;
  std::string stopped_;
};

// Function constants are variables, so one kernel runs at a time.
std::mutex gpu;
Execution* running = nullptr;

}  // namespace

void stop_kernel(const std::string& what) { running->stop(what); }

}  // namespace emulator

using emulator::running;

void emulator_run(emulator::Dispatch& dispatch) {
  using namespace emulator;
  for (const Binding& binding : dispatch.bindings) {
    if (binding.buffer != nullptr && binding.owner.expired()) {
      throw Fault(text(dispatch.pipeline->name, ": buffer ", binding.slot,
                       " was freed before the kernel ran."));
    }
  }
  const std::scoped_lock lock(gpu);
  for (const auto& [variable, value] : dispatch.pipeline->constants) *variable = value;
  Execution execution(dispatch);
  running = &execution;
  const FlushSubnormals flushing;
  execution.run();
}

unsigned long emulator_buffer(int slot, unsigned long size, bool writable) {
  return running->device_memory().argument(slot, size, writable);
}

unsigned emulator_builtin(emulator::Builtin which, int axis) {
  return running->builtin(which, axis);
}

unsigned long emulator_allocate(int variable, unsigned long size) {
  return running->group_memory().allocate(variable, size);
}

unsigned long emulator_group_array() { return running->group_array(); }

void emulator_barrier(bool orders_threadgroup_memory) {
  running->barrier(orders_threadgroup_memory);
}

unsigned long emulator_exchange(unsigned word) {
  return reinterpret_cast<uintptr_t>(running->exchange(word));
}

void emulator_atomic(unsigned long address, bool writes) {
  running->check({address, sizeof(uint32_t), writes}, sizeof(uint32_t), true);
}

bool emulator_fails_spuriously() { return running->fails_spuriously(); }

// The calls that instrument.py and clang's -fsanitize-trap put into kernels.
extern "C" {

void emulator_load(uintptr_t address, size_t size, size_t alignment) {
  running->check({address, size, false}, alignment, false);
}

void emulator_store(uintptr_t address, size_t size, size_t alignment) {
  running->check({address, size, true}, alignment, false);
}

// The numbers are those of clang's SanitizerHandler.
void emulator_trap(uint8_t check) {
  switch (check) {
    case 3: running->stop("divides by zero");
    case 11: running->stop("leaves a function without returning a value");
    case 18: running->stop("indexes an array out of bounds");
    default: running->stop("overflows a signed integer");
  }
}
}
