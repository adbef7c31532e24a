// Runs a program on a block, a step at a time, with the loop that each function has. The values
// between the steps stay in the first-level cache.
#pragma once

#include "families/map/loops.h"
#include "families/map/plan_program.h"
#include "runtime/cpu/view.h"

namespace ax::cpu {

// A program of several steps has more values alive, so it takes shorter blocks.
constexpr int64_t kShortBlock = kBlock / 2;

class Interpreter {
 public:
  // The padding keeps blocks from sharing cache sets.
  static constexpr int64_t kPadding = 64;

  // One thread's blocks.
  struct Scratch {
    alignas(64) std::byte bytes[kMaxValues * (kShortBlock * sizeof(double) + kPadding)];
  };

  // In the domain's type.
  using Inputs = std::array<const void*, kMaxInputs>;

  Interpreter(const Program& program, Type domain);

  [[nodiscard]] const Program& program() const { return program_; }

  // The most elements that `run` takes.
  [[nodiscard]] int64_t block() const { return block_; }

  // Where a value is kept. An input has a block too, for the caller to convert it into.
  [[nodiscard]] std::byte* block_of(int value, Scratch& scratch) const {
    return scratch.bytes + places_[value] * pitch_;
  }

  // Once for all runs of up to `n` elements.
  void fill_numbers(int64_t n, Scratch& scratch) const;

  // `n` is a multiple of kPack. The last step writes to `last`, unless that is null.
  void run(const Inputs& inputs, int64_t n, void* last, Scratch& scratch) const;

 private:
  void assign_places();

  Program program_;
  Type domain_;
  int64_t block_;
  int64_t pitch_;
  std::array<MapKernel, kMaxSteps> kernels_{};
  std::array<uint8_t, kMaxValues> places_{};
};

}  // namespace ax::cpu
