// Turns a reduction's states into its results.
#pragma once

#include <vector>

#include "families/reduce/loops.h"
#include "families/reduce/plan.h"
#include "runtime/cpu/view.h"

namespace ax::cpu {

// A reducer's kernels, and the moves that its states need besides.
class StateOps : public ReducerKernels {
 public:
  explicit StateOps(const ReduceJob& job);

  [[nodiscard]] int fields() const { return size_.bytes / size_.field; }
  [[nodiscard]] int state_bytes() const { return size_.bytes; }

  // The states from this lane on.
  [[nodiscard]] States from(States states, int64_t lane) const {
    return {static_cast<std::byte*>(states.first) + lane * size_.field, states.pitch};
  }

  void copy(States source, States target, int64_t n) const;

  // The source's lanes are a matrix of this shape, and the target's become its transpose.
  void transpose(States source, States target, int64_t height, int64_t width) const;

 private:
  StateSize size_;
};

class ResultWriter {
 public:
  struct Scratch {
    std::array<Block, kMaxResults> finished;
    Block narrowed;
  };

  explicit ResultWriter(const ReduceJob& job);

  // Finishes `n` states, and stores them as the results from step `start` of the kept walk on.
  void write(States states, int64_t start, int64_t n, Scratch& scratch) const;

 private:
  void scatter(const std::byte* from, int64_t start, int64_t n, std::byte* to) const;

  StateOps ops_;
  Reduction reduction_;
  double divisor_;
  Dims walk_;
  std::array<std::byte*, kMaxResults> results_{};
  int item_size_;
  Converter narrow_;
};

}  // namespace ax::cpu
