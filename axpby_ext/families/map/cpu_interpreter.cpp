#include "families/map/cpu_interpreter.h"

#include <algorithm>
#include <bit>

namespace ax::cpu {
namespace {

// All blocks should fit in this much of the first-level cache, beside the arrays that pass through
// it. But in blocks shorter than this, the calls cost more than the misses would.
constexpr int64_t kBlocksBytes = 24 << 10;
constexpr int64_t kShortestBlock = 256;

}  // namespace

Interpreter::Interpreter(const Program& program, Type domain, std::span<const bool> uniform)
    : program_(program), domain_(domain) {
  const int first = program.first_step();
  std::bitset<kMaxValues> is_uniform;
  for (int value = 0; value < first; ++value)
    is_uniform[value] = value >= program.inputs || (!uniform.empty() && uniform[value]);
  for (int k = 0; k < program.step_count; ++k) {
    const Map function = function_of(program.steps[k]);
    Step& step = steps_[k] = {map_loops()(function, domain), {}, static_cast<uint8_t>(first + k)};
    for (int i = 0; i < kMaxOperands; ++i) step.operands[i] = value_in(program.steps[k], i);
    if (is_stochastic(function)) {
      step.operands.back() = kPositions;
    } else if (k + 1 < program.step_count &&
               std::ranges::all_of(step.operands, [&](int value) { return is_uniform[value]; })) {
      is_uniform[step.result] = true;
      std::rotate(steps_.begin() + once_++, steps_.begin() + k, steps_.begin() + k + 1);
    }
  }
  const int places = assign_places(is_uniform);
  const bool is_long = program.step_count > 1 || first > kMaxOperands;
  if (is_long) {
    const auto fitting = std::bit_floor<uint64_t>(kBlocksBytes / places / size_of(domain));
    block_ = std::clamp<int64_t>(static_cast<int64_t>(fitting), kShortestBlock, kShortBlock);
  }
  // Blocks of whole pages get no padding: each load would seem to hit the store before it, which is
  // a page away (4K aliasing).
  pitch_ = block_ * size_of(domain) + (is_long ? kPadding : 0);
}

// A linear scan: a step takes the first block whose value is not read again. Returns how many
// blocks there are.
int Interpreter::assign_places(const std::bitset<kMaxValues>& is_uniform) {
  const int first = program_.first_step();
  std::array<int, kMaxValues + 1> last_reader{};
  for (int k = 0; k < program_.step_count; ++k) {
    for (const int value : steps_[k].operands) last_reader[value] = k;
  }
  for (int i = 0; i < program_.outputs; ++i) last_reader[value_in(program_.results, i)] = kMaxSteps;
  last_reader[kPositions] = kMaxSteps;

  int places = 0;
  for (int value = 0; value < first + program_.step_count; ++value) {
    if (value < first || is_uniform[value]) places_[value] = places++;
  }
  uint64_t free = ~uint64_t{0} << places;
  for (int k = once_; k < program_.step_count; ++k) {
    for (const int value : steps_[k].operands) {
      if (value >= first && last_reader[value] == k && !is_uniform[value])
        free |= uint64_t{1} << places_[value];
    }
    places_[steps_[k].result] = std::countr_zero(free);
    places = std::max(places, std::countr_zero(free) + 1);
    free &= free - 1;
  }
  places_[kPositions] = places;
  return places + (program_.counted_axes ? 1 : 0);
}

void Interpreter::prepare(int64_t n, Scratch& scratch) const {
  for (int value = 0; value < program_.first_step() + program_.step_count; ++value)
    scratch.where[value] = block_of(value, scratch);
  scratch.where[kPositions] = block_of(kPositions, scratch);
  for (int i = 0; i < program_.number_count; ++i)
    fill(block_of(program_.inputs + i, scratch), n, domain_, program_.numbers[i]);
  for (int k = 0; k < once_; ++k)
    run_step(steps_[k], n, block_of(steps_[k].result, scratch), scratch);
}

}  // namespace ax::cpu
