// Reads a reduction's operands as its terms: gathered, converted and mapped, a block at a time.
#pragma once

#include "families/map/cpu_interpreter.h"
#include "families/reduce/loops.h"
#include "families/reduce/plan.h"
#include "runtime/cpu/view.h"

namespace ax::cpu {

class TermReader {
 public:
  struct Scratch {
    std::array<Block, kReduceOperands> gathered;
    Interpreter::Scratch values;
  };

  // Terms are numbered by their step of `walk`.
  TermReader(const ReduceJob& job, const Dims& walk);

  // Before a thread reads.
  void prepare(Scratch& scratch) const {
    interpreter_.prepare(interpreter_.block(), scratch.values);
  }

  // The step that takes what `read` gives.
  [[nodiscard]] ReducerKernels::Step step() const { return step_; }

  // Whether that is the operand's own elements, with nothing to compute.
  [[nodiscard]] bool is_direct() const { return direct_; }

  [[nodiscard]] int term_size() const { return term_size_; }

  // The leading operand's element at a step of the walk, as the first of rows `pitch` elements
  // apart.
  [[nodiscard]] Rows source(int64_t step, int64_t pitch) const;

  // Whether the leading operand's memory holds a row of `n` elements, padded to a whole pack.
  [[nodiscard]] bool holds(uintptr_t row, int64_t n) const;

  // `n` terms from step `start` on, followed by anything up to a whole pack: in place if they lie
  // so, and else in `to`.
  const std::byte* read(int64_t start, int64_t n, std::byte* to, Scratch& scratch) const;

 private:
  struct Operand {
    View view;
    Converter widen = nullptr;
    uintptr_t end = 0;  // of the memory that the view spans
  };

  static const std::byte* read_packs(const Operand& operand, int64_t start, int64_t n,
                                     std::byte* scratch);
  void compute_block(int64_t start, int64_t n, std::byte* to, Scratch& scratch) const;

  std::array<Operand, kReduceOperands> operands_;
  int arity_ = 0;
  int leader_;
  Dims leader_walk_;
  Interpreter interpreter_;
  bool is_identity_;
  Converter to_accumulator_;
  int term_size_;
  bool direct_;
  ReducerKernels::Step step_;
};

}  // namespace ax::cpu
