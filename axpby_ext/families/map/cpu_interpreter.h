// Runs a program on a block, a step at a time, with the loop that each function has. The values
// between the steps stay in the first-level cache.
#pragma once

#include <bitset>

#include "families/map/loops.h"
#include "families/map/program.h"
#include "runtime/cpu/view.h"

namespace ax::cpu {

// A program of several steps has more values alive, so it takes blocks of at most this length.
constexpr int64_t kShortBlock = kBlock / 2;

class Interpreter {
 public:
  // The padding keeps blocks from sharing cache sets.
  static constexpr int64_t kPadding = 64;

  // The value that has the positions of the elements, for stochastic steps.
  static constexpr int kPositions = kMaxValues;

  // One thread's blocks.
  struct Scratch {
    alignas(64) std::byte bytes[(kMaxValues + 1) * (kShortBlock * sizeof(double) + kPadding)];
    std::array<const void*, kMaxValues + 1> where;  // by value
  };

  // `uniform` has the inputs with one value. A step of those and of numbers runs only once.
  Interpreter(const Program& program, Type domain, std::span<const bool> uniform = {});

  [[nodiscard]] const Program& program() const { return program_; }

  // The most elements that `run` takes: a power of two.
  [[nodiscard]] int64_t block() const { return block_; }

  // Where a value is kept. An input has a block too, for the caller to convert it into.
  [[nodiscard]] std::byte* block_of(int value, Scratch& scratch) const {
    return scratch.bytes + places_[value] * pitch_;
  }

  // Once for all runs of up to `n` elements, when the uniform inputs are in their blocks.
  void prepare(int64_t n, Scratch& scratch) const;

  // `n` is a multiple of kPack. The last step writes to `last`, unless that is null. An input is in
  // the domain's type, in its block unless the caller has changed its `scratch.where`.
  void run(int64_t n, void* last, Scratch& scratch) const;

 private:
  struct Step {
    MapKernel kernel;
    std::array<uint8_t, kMaxOperands> operands;
    uint8_t result;
  };

  int assign_places(const std::bitset<kMaxValues>& is_uniform);
  static void run_step(const Step& step, int64_t n, void* to, const Scratch& scratch);

  Program program_;
  Type domain_;
  int64_t block_ = kBlock;
  int64_t pitch_ = 0;
  std::array<Step, kMaxSteps> steps_{};  // those that run once are first
  int once_ = 0;
  std::array<uint8_t, kMaxValues + 1> places_{};
};

inline void Interpreter::run(int64_t n, void* last, Scratch& scratch) const {
  for (int k = once_; k < program_.step_count; ++k) {
    const bool direct = last != nullptr && k + 1 == program_.step_count;
    run_step(steps_[k], n, direct ? last : block_of(steps_[k].result, scratch), scratch);
  }
}

inline void Interpreter::run_step(const Step& step, int64_t n, void* to, const Scratch& scratch) {
  std::array<const void*, kMaxOperands> operands{};
  for (int i = 0; i < kMaxOperands; ++i) operands[i] = scratch.where[step.operands[i]];
  step.kernel(operands.data(), to, n);
}

}  // namespace ax::cpu
