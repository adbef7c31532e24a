// Shares numbered tasks among threads, with a buffer for each share.
#pragma once

#include <memory>

#include "cpu/memory.h"
#include "cpu/pool.h"
#include "layout/dims.h"
#include "layout/limits.h"

namespace ax::cpu {

class Tasks {
 public:
  Tasks() = default;

  // The buffers are allocated here, since a task must not throw.
  Tasks(int64_t count, int threads, int64_t buffer_bytes)
      : count_(count), threads_(threads), buffer_bytes_(round_up(buffer_bytes, kCacheLine)) {
    // Spare shares let others make up for a thread that starts late, but big buffers cost more.
    const int64_t per_thread = buffer_bytes > limits.table_cache_bytes ? 1 : 4;
    shares_ = std::min(count, threads > 1 ? threads * per_thread : 1);
    if (buffer_bytes == 0) return;
    memory_ = std::make_shared<mx::allocator::Data>(allocate(shares_ * buffer_bytes_ + kCacheLine));
    auto* start = static_cast<std::byte*>(memory_->buffer().raw_ptr());
    buffers_ = start + kCacheLine - reinterpret_cast<uintptr_t>(start) % kCacheLine;
  }

  // Calls `f(begin, end, buffer)` for ranges of tasks.
  template <class F>
  void run(F f) const {
    parallel_for(shares_, threads_, [&](int64_t share) {
      f(count_ * share / shares_, count_ * (share + 1) / shares_, buffers_ + share * buffer_bytes_);
    });
  }

 private:
  int64_t count_ = 0;
  int threads_ = 1;
  int64_t buffer_bytes_ = 0;
  int64_t shares_ = 0;
  std::shared_ptr<mx::allocator::Data> memory_;
  std::byte* buffers_ = nullptr;
};

}  // namespace ax::cpu
