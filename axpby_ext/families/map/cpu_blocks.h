// Takes a block of an elementwise op through gathering, conversion, the program and conversion
// back.
#pragma once

#include "families/map/cpu_interpreter.h"
#include "families/map/plan.h"

namespace ax::cpu {

class BlockMapper {
 public:
  // Where each input's block is.
  using Sources = std::array<const std::byte*, kMaxInputs>;
  using Targets = std::array<std::byte*, kMaxOutputs>;

  // One thread's blocks. The lists are here because clearing them for each block would cost a tenth
  // of a simple function's time.
  struct Workspace {
    std::array<Block, kMaxInputs> gathered;
    Interpreter::Scratch values;
    Block narrowed;
    Sources sources;
    Targets targets;
  };

  explicit BlockMapper(const MapJob& job);

  // Before any block is run, once the inputs have their values.
  void tabulate_if_it_pays();

  // This thread's, in which each number and each input with one value is a block of it.
  [[nodiscard]] Workspace& workspace() const;

  // Writes `n` elements of the outputs, at most a block, from `step` on. `gathered` is null for
  // each input that is to be read from its array.
  void run(const Sources& gathered, int64_t step, int64_t n, Workspace& space) const;

  [[nodiscard]] int64_t block() const { return interpreter_.block(); }
  [[nodiscard]] int inputs() const { return static_cast<int>(inputs_.size()); }

  // Null unless the input is to be read in tiles.
  [[nodiscard]] const View* transposed(int input) const {
    return inputs_[input].is_transposed ? &inputs_[input].view : nullptr;
  }

  // The first output.
  [[nodiscard]] const std::byte* out() const { return outputs_[0].data; }
  [[nodiscard]] int out_size() const { return outputs_[0].item_size; }

 private:
  struct Input {
    View view;
    Converter widen;
    bool is_uniform;
    bool is_transposed;
  };

  struct Output {
    std::byte* data;
    int item_size;
    Converter narrow;
  };

  void compute(const Sources& sources, int64_t n, const Targets& targets, Workspace& space) const;

  void count_from(int64_t step, int64_t n, Workspace& space) const;

  int64_t size_;
  int64_t period_;
  Interpreter interpreter_;
  std::vector<Input> inputs_;
  std::array<Output, kMaxOutputs> outputs_{};
  std::vector<uint16_t> table_;
};

}  // namespace ax::cpu
