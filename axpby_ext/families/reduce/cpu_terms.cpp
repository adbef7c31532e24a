#include "families/reduce/cpu_terms.h"

#include <algorithm>

namespace ax::cpu {

TermReader::TermReader(const ReduceJob& job, const Dims& walk)
    : leader_(job.leader),
      leader_walk_(only_slot(walk, job.leader)),
      interpreter_(job.program, job.domain),
      is_identity_(job.program.only_function() == Map::identity),
      to_accumulator_(converters()(job.domain, job.accumulator)),
      term_size_(size_of(job.accumulator)) {
  for (; arity_ < kReduceOperands && job.operands[arity_] != nullptr; ++arity_) {
    const mx::array& array = *job.operands[arity_];
    Operand& operand = operands_[arity_];
    operand.view = View(array, walk, arity_);
    operand.widen = converters()(type_of(array), job.domain);
    int64_t reach = 1;
    for (const Dim& dim : walk) reach += (dim.size - 1) * std::max<int64_t>(dim.stride[arity_], 0);
    operand.end = reinterpret_cast<uintptr_t>(operand.view.at(reach));
  }
  const ReducerKernels reducer = reduce_loops()(job.reducer(), job.accumulator);
  const auto fused =
      arity_ == 1 ? reducer.fused_step(job.program.only_function(), type_of(*job.operands[0]))
                  : nullptr;
  step_ = fused != nullptr ? fused : reducer.step;
  direct_ = fused != nullptr || (is_identity_ && operands_[0].widen == nullptr);
  if (fused != nullptr) term_size_ = operands_[0].view.item_size();
}

Rows TermReader::source(int64_t step, int64_t pitch) const {
  const View& view = operands_[leader_].view;
  const int64_t offset = leader_walk_.size() == 1 ? step * leader_walk_[0].stride[0]
                                                  : offsets_at(leader_walk_, step)[0];
  const int64_t size = view.item_size();
  return {reinterpret_cast<uintptr_t>(view.at(0)) + offset * size, pitch * size, size};
}

bool TermReader::holds(uintptr_t row, int64_t n) const {
  const Operand& operand = operands_[leader_];
  return row + round_up(n, kPack) * operand.view.item_size() <= operand.end;
}

// The last pack may take in the elements that follow, if there are any.
const std::byte* TermReader::read_packs(const Operand& operand, int64_t start, int64_t n,
                                        std::byte* scratch) {
  const std::byte* raw = operand.view.read(start, n, scratch);
  const int size = operand.view.item_size();
  const bool whole = n % kPack == 0 ||
                     (raw != scratch &&
                      reinterpret_cast<uintptr_t>(raw) + round_up(n, kPack) * size <= operand.end);
  return whole ? raw : pad_to_pack(raw, n, size, scratch);
}

void TermReader::compute_block(int64_t start, int64_t n, std::byte* to, Scratch& scratch) const {
  const int64_t padded = round_up(n, kPack);
  auto& inputs = scratch.values.where;
  for (int slot = 0; slot < arity_; ++slot) {
    const Operand& operand = operands_[slot];
    inputs[slot] = read_packs(operand, start, n, scratch.gathered[slot].bytes);
    if (operand.widen == nullptr) continue;
    std::byte* widened = is_identity_ ? to : interpreter_.block_of(slot, scratch.values);
    operand.widen(inputs[slot], widened, padded);
    inputs[slot] = widened;
  }
  if (is_identity_) return;
  interpreter_.run(padded, to_accumulator_ == nullptr ? to : nullptr, scratch.values);
  if (to_accumulator_ == nullptr) return;
  const int result = value_in(interpreter_.program().results, 0);
  to_accumulator_(interpreter_.block_of(result, scratch.values), to, padded);
}

const std::byte* TermReader::read(int64_t start, int64_t n, std::byte* to, Scratch& scratch) const {
  if (direct_) return read_packs(operands_[0], start, n, to);
  const int64_t block = interpreter_.block();
  for (int64_t done = 0; done < n; done += block) {
    compute_block(start + done, std::min(block, n - done), to + done * term_size_, scratch);
  }
  return to;
}

}  // namespace ax::cpu
