#include "runtime/memory.h"

#include <algorithm>
#include <cstring>

#include "runtime/fault.h"

namespace emulator {
namespace {

constexpr int64_t kBufferAlignment = 256;
// Metal rounds each threadgroup variable up to this.
constexpr size_t kGroupGranule = 16;
constexpr int kPoison = 0xff;

Block allocate_block(size_t size) {
  void* block = nullptr;
  if (posix_memalign(&block, kBufferAlignment, std::max<size_t>(size, 1)) != 0) {
    throw std::bad_alloc();
  }
  return Block(static_cast<std::byte*>(block));
}

const char* verb_of(const Access& access) { return access.writes ? "writes" : "reads"; }

}  // namespace

DeviceMemory::DeviceMemory(std::vector<Binding>& bindings) {
  std::ranges::sort(bindings, {}, &Binding::buffer);
  for (auto first = bindings.begin(); first != bindings.end();) {
    const auto last = std::find_if(first + 1, bindings.end(), [&](const Binding& other) {
      return other.buffer == nullptr || other.buffer != first->buffer;
    });
    copy_in({first, last});
    first = last;
  }
}

void DeviceMemory::copy_in(std::span<const Binding> sharing) {
  int64_t begin = INT64_MAX;
  int64_t end = 0;
  for (const Binding& binding : sharing) {
    begin = std::min(begin, binding.begin / kBufferAlignment * kBufferAlignment);
    end = std::max(end, binding.end);
  }
  const int64_t shift = sharing[0].misalignment;
  std::byte* block = blocks_.emplace_back(allocate_block(shift + end - begin)).get() + shift;
  for (const Binding& binding : sharing) {
    std::byte* start = block + (binding.begin - begin);
    const auto size = static_cast<size_t>(binding.end - binding.begin);
    const std::byte* from = binding.buffer != nullptr ? binding.buffer : binding.bytes.data();
    std::copy_n(from + binding.begin, size, start);
    views_.push_back({&binding, start, {reinterpret_cast<uintptr_t>(start), size}});
    readable_.push_back(views_.back().range);
    if (binding.writable) writable_.push_back(views_.back().range);
  }
}

uintptr_t DeviceMemory::argument(int slot, size_t size, bool writable) const {
  for (const auto& [binding, start, range] : views_) {
    if (binding->slot != slot) continue;
    // MLX orders kernels by what they declare as outputs.
    if (writable && !binding->writable) {
      stop_kernel(text("may write buffer ", slot, ", which is not bound with set_output_array"));
    }
    if (size != 0 && size != range.size) {
      stop_kernel(text("takes ", size, " bytes in buffer ", slot, ", but is given ", range.size));
    }
    return range.begin + (binding->first - binding->begin);
  }
  stop_kernel(text("takes buffer ", slot, ", which is not bound"));
}

std::string DeviceMemory::explain(const Access& access) const {
  const auto offset = [&](const View& view) {
    return static_cast<int64_t>(access.address - view.range.begin);
  };
  const auto distance = [&](const View& view) {
    return std::max({-offset(view), offset(view) - static_cast<int64_t>(view.range.size), 0L});
  };
  const View& nearest = *std::ranges::min_element(views_, {}, distance);
  if (nearest.range.holds(access)) return text("writes to input buffer ", nearest.binding->slot);
  return text(verb_of(access), " ", access.size, " bytes out of bounds, at offset ",
              offset(nearest), " of the ", nearest.range.size, " bytes in buffer ",
              nearest.binding->slot, " (the nearest)");
}

void DeviceMemory::write_back() const {
  for (const auto& [binding, start, range] : views_) {
    if (binding->writable) std::copy_n(start, range.size, binding->buffer + binding->begin);
  }
}

void GroupMemory::start_group() {
  barrier();
  for (Variable& variable : variables_) {
    std::memset(variable.block.get(), kPoison, variable.range.size);
  }
}

uintptr_t GroupMemory::allocate(int id, size_t size) {
  const auto known = std::ranges::find(variables_, id, &Variable::id);
  if (known != variables_.end()) return known->range.begin;
  total_ += (size + kGroupGranule - 1) / kGroupGranule * kGroupGranule;
  if (total_ > kMaxGroupMemory) {
    stop_kernel(text("needs ", total_, " bytes of threadgroup memory, of ", kMaxGroupMemory));
  }
  Block block = allocate_block(size);
  std::memset(block.get(), kPoison, size);
  const Range range{reinterpret_cast<uintptr_t>(block.get()), size};
  variables_.push_back({id, std::move(block), range, std::vector<History>(size)});
  return range.begin;
}

void GroupMemory::check_race(const Touch& earlier, const char* verb, const Access& access,
                             int thread) const {
  if (earlier.epoch != epoch_ || earlier.thread == thread) return;
  stop_kernel(text(verb_of(access), " threadgroup memory that another thread ", verb,
                   ", with no barrier between them"));
}

bool GroupMemory::record(const Access& access, int thread) {
  for (Variable& variable : variables_) {
    if (!variable.range.holds(access)) continue;
    const size_t offset = access.address - variable.range.begin;
    for (auto& [read, write] : std::span(variable.bytes).subspan(offset, access.size)) {
      check_race(write, "writes", access, thread);
      if (access.writes) {
        check_race(read, "reads", access, thread);
        write = {epoch_, thread};
      } else {
        read = {epoch_, read.epoch == epoch_ && read.thread != thread ? kSeveral : thread};
      }
    }
    return true;
  }
  return false;
}

}  // namespace emulator
