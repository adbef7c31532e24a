#include "runtime/cpu/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "core/limits.h"
#include "runtime/cpu/float_mode.h"

namespace ax::cpu {
namespace {

// How long a thread watches for news before it sleeps. Waking one costs about as much, and the ops
// of a graph follow each other sooner than this.
constexpr std::chrono::microseconds kSpin{50};

template <class Ready>
void spin_until(Ready ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (!ready() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

struct Job {
  const std::function<void(int64_t)>& body;
  int64_t tasks;
  int vacancies;
  std::atomic<int64_t> next{0};
  std::atomic<int> helpers{0};

  void work() {
    for (int64_t task = next++; task < tasks; task = next++) body(task);
  }
};

class Pool {
 public:
  void run(Job& job) {
    const int wanted = job.vacancies;
    std::unique_lock lock(mutex_);
    grow_to(wanted);
    open_.push_back(&job);
    has_open_ = true;
    lock.unlock();
    for (int i = 0; i < wanted; ++i) posted_.notify_one();

    job.work();

    lock.lock();
    close(job);
    lock.unlock();
    const auto finished = [&] { return job.helpers == 0; };
    spin_until(finished);
    lock.lock();
    left_.wait(lock, finished);
  }

 private:
  void close(Job& job) {
    std::erase(open_, &job);
    has_open_ = !open_.empty();
  }

  void grow_to(int workers) {
    try {
      for (; workers_ < workers; ++workers_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      return;  // out of threads: the caller does more of the work itself
    }
  }

  [[noreturn]] void serve() {
    const DefaultFloatMode mode;
    sigset_t interrupts;
    sigemptyset(&interrupts);
    sigaddset(&interrupts, SIGINT);
    pthread_sigmask(SIG_BLOCK, &interrupts, nullptr);
    for (;;) {
      spin_until([this] { return has_open_.load(); });
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [this] { return !open_.empty(); });
      Job& job = *open_.front();
      ++job.helpers;
      if (--job.vacancies == 0) close(job);
      lock.unlock();

      job.work();

      lock.lock();
      close(job);
      --job.helpers;
      left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable left_;
  std::vector<Job*> open_;
  std::atomic<bool> has_open_{false};
  int workers_ = 0;
};

// Never destroyed, so that exit need not wait for workers. A forked child has none of them and may
// have inherited a locked mutex, so it starts a pool of its own.
Pool& pool() {
  static Pool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Pool; });
    return new Pool;
  }();
  return *current;
}

int usable_processors() {
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

// 0 if the count follows the affinity.
int threads_from_environment() {
  const char* setting = std::getenv("AXPBY_NUM_THREADS");
  if (setting == nullptr || *setting == '\0') return 0;
  char* end = nullptr;
  const int64_t n = std::strtoll(setting, &end, 10);
  if (*end != '\0' || n < 1 || n > kMaxThreads) {
    throw std::invalid_argument("[mlx_axpby] AXPBY_NUM_THREADS must be a whole number from 1 to " +
                                std::to_string(kMaxThreads) + ", got '" + setting + "'.");
  }
  return static_cast<int>(n);
}

std::atomic<int>& chosen_threads() {
  static std::atomic<int> n = threads_from_environment();
  return n;
}

}  // namespace

int num_threads() {
  const int chosen = chosen_threads();
  return chosen != 0 ? chosen : std::clamp(usable_processors(), 1, kMaxThreads);
}

void set_num_threads(int n) { chosen_threads() = n; }

int threads_for(int64_t elements) {
  const int64_t worthwhile = elements / limits::thread_grain;
  return worthwhile < 2 ? 1 : static_cast<int>(std::min<int64_t>(worthwhile, num_threads()));
}

void parallel_for(int64_t tasks, int threads, const std::function<void(int64_t)>& body) {
  Job job{body, tasks, static_cast<int>(std::min<int64_t>(tasks, threads)) - 1};
  if (job.vacancies > 0) {
    pool().run(job);
  } else {
    job.work();
  }
}

}  // namespace ax::cpu
