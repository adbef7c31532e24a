#include "runtime/gpu/recorder.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

namespace ax::gpu {
namespace {

enum class Mode : uint8_t { off, recording, dry_run };

std::atomic<Mode> mode = Mode::off;
std::mutex mutex;
std::vector<Specialisation> recorded;

}  // namespace

void start_recording(bool dry_run) { mode = dry_run ? Mode::dry_run : Mode::recording; }

std::vector<Specialisation> stop_recording() {
  mode = Mode::off;
  const std::scoped_lock lock(mutex);
  return std::exchange(recorded, {});
}

bool record(const Specialisation& specialisation) {
  if (mode == Mode::off) return true;
  const std::scoped_lock lock(mutex);
  if (std::ranges::count(recorded, specialisation) == 0) recorded.push_back(specialisation);
  return mode != Mode::dry_run;
}

}  // namespace ax::gpu
