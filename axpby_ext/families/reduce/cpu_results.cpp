#include "families/reduce/cpu_results.h"

#include <algorithm>
#include <cstring>

namespace ax::cpu {

StateOps::StateOps(const ReduceJob& job)
    : ReducerKernels(reduce_loops()(job.reducer(), job.accumulator)),
      size_(state_size(job.reducer(), job.accumulator)) {}

void StateOps::copy(States source, States target, int64_t n) const {
  for (int f = 0; f < fields(); ++f) {
    std::memcpy(from(target, f * target.pitch).first, from(source, f * source.pitch).first,
                n * size_.field);
  }
}

void StateOps::transpose(States source, States target, int64_t height, int64_t width) const {
  for (int f = 0; f < fields(); ++f) {
    cpu::transpose(static_cast<std::byte*>(from(source, f * source.pitch).first), width, width,
                   height, size_.field,
                   static_cast<std::byte*>(from(target, f * target.pitch).first), height);
  }
}

ResultWriter::ResultWriter(const ReduceJob& job)
    : ops_(job),
      reduction_(job.reduction),
      divisor_(job.divisor()),
      walk_(only_slot(job.kept, kOutputSlot)),
      item_size_(size_of(type_of(*job.results[0]))),
      narrow_(converters()(job.accumulator, type_of(*job.results[0]))) {
  for (int r = 0; r < results_of(reduction_); ++r) {
    results_[r] = const_cast<std::byte*>(job.results[r]->data<std::byte>());
  }
}

void ResultWriter::scatter(const std::byte* from, int64_t start, int64_t n, std::byte* to) const {
  if (walk_.size() == 1) {
    std::memcpy(to + start * item_size_, from, n * item_size_);
    return;
  }
  for (int64_t done = 0; done < n;) {
    const int64_t run = std::min(n - done, walk_[0].size - (start + done) % walk_[0].size);
    visit_size(item_size_, [&]<class T>(T) {
      const T* values = reinterpret_cast<const T*>(from) + done;
      T* first = reinterpret_cast<T*>(to) + offsets_at(walk_, start + done)[0];
      const int64_t stride = walk_[0].stride[0];
      for (int64_t i = 0; i < run; ++i) first[i * stride] = values[i];
    });
    done += run;
  }
}

void ResultWriter::write(States states, int64_t start, int64_t n, Scratch& scratch) const {
  std::array<void*, kMaxResults> blocks{};
  std::ranges::transform(scratch.finished, blocks.begin(),
                         [](Block& block) { return block.bytes; });
  for (int64_t done = 0; done < n; done += kBlock) {
    const int64_t count = std::min(kBlock, n - done);
    const int64_t padded = round_up(count, kPack);
    ops_.finish(ops_.from(states, done), reduction_, divisor_, blocks.data(), padded);
    for (int r = 0; r < results_of(reduction_); ++r) {
      if (narrow_ != nullptr) narrow_(blocks[r], scratch.narrowed.bytes, padded);
      const Block& values = narrow_ != nullptr ? scratch.narrowed : scratch.finished[r];
      scatter(values.bytes, start + done, count, results_[r]);
    }
  }
}

}  // namespace ax::cpu
