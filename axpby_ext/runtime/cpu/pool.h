// The threads that CPU kernels share.
#pragma once

#include <cstdint>
#include <functional>

namespace ax::cpu {

constexpr int kMaxThreads = 1024;

// The most threads that one op uses, the caller included: AXPBY_NUM_THREADS, or else the number of
// processors that the process may run on.
int num_threads();

void set_num_threads(int n);

// The threads worth using on `elements` elements.
int threads_for(int64_t elements);

// Calls `body` with each number below `tasks`, on up to `threads` threads of which the caller is
// one, and returns when all calls have. Any number of threads may call it at once. `body` must
// not throw.
void parallel_for(int64_t tasks, int threads, const std::function<void(int64_t)>& body);

}  // namespace ax::cpu
