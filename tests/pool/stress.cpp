// Drives the thread pool from many threads at once, for ThreadSanitizer.
#include <atomic>
#include <chrono>
#include <iostream>
#include <numeric>
#include <thread>
#include <vector>

#include "runtime/cpu/pool.h"

namespace {

constexpr int kCallers = 6;
constexpr int kRounds = 1500;

// The tasks write plain memory, so any order that the pool fails to give is a race.
bool every_task_runs_once(int round) {
  std::vector<int> runs(round % 37);
  ax::cpu::parallel_for(static_cast<int64_t>(runs.size()), 1 + round % 5, [&](int64_t task) {
    std::vector<int> inner(task % 3);
    ax::cpu::parallel_for(static_cast<int64_t>(inner.size()), 2, [&](int64_t i) { ++inner[i]; });
    runs[task] +=
        1 + std::accumulate(inner.begin(), inner.end(), 0) - static_cast<int>(inner.size());
  });
  return runs == std::vector(runs.size(), 1);
}

}  // namespace

int main() try {
  std::atomic<int> failures = 0;
  std::vector<std::thread> callers;
  callers.reserve(kCallers);
  for (int caller = 0; caller < kCallers; ++caller) {
    callers.emplace_back([&, caller] {
      for (int round = caller; round < kRounds; ++round) {
        if (!every_task_runs_once(round)) ++failures;
        ax::cpu::set_num_threads(1 + ax::cpu::threads_for(int64_t{round} << 12) % 8);
        // Long enough for the workers to fall asleep.
        if (round % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  std::cout << failures << " failures\n";
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
