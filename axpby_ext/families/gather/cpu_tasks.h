// Shares numbered tasks among threads, with a buffer for each thread.
#pragma once

#include <atomic>
#include <memory>

#include "core/dims.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/pool.h"

namespace ax::cpu {

class Tasks {
 public:
  Tasks() = default;

  // The buffers are allocated here, since a task must not throw.
  Tasks(int64_t count, int threads, int64_t buffer_bytes)
      : count_(count),
        threads_(static_cast<int>(std::min<int64_t>(threads, count))),
        buffer_bytes_(round_up(buffer_bytes, kCacheLine)) {
    if (buffer_bytes == 0) return;
    memory_ =
        std::make_shared<mx::allocator::Data>(allocate(threads_ * buffer_bytes_ + kCacheLine));
    auto* start = static_cast<std::byte*>(memory_->buffer().raw_ptr());
    buffers_ = start + kCacheLine - reinterpret_cast<uintptr_t>(start) % kCacheLine;
  }

  // Calls `f(begin, end, buffer)` for ranges of tasks.
  template <class F>
  void run(F f) const {
    // Spare shares let others make up for a thread that starts late.
    constexpr int kSharesPerThread = 4;
    const int64_t shares =
        std::min<int64_t>(count_, threads_ > 1 ? threads_ * kSharesPerThread : 1);
    std::atomic<int64_t> next = 0;
    parallel_for(threads_, threads_, [&](int64_t worker) {
      for (int64_t share = next++; share < shares; share = next++) {
        f(count_ * share / shares, count_ * (share + 1) / shares,
          buffers_ + worker * buffer_bytes_);
      }
    });
  }

 private:
  int64_t count_ = 0;
  int threads_ = 1;
  int64_t buffer_bytes_ = 0;
  std::shared_ptr<mx::allocator::Data> memory_;
  std::byte* buffers_ = nullptr;
};

}  // namespace ax::cpu
