// Takes a block of an elementwise op through gathering, conversion, the function and conversion
// back.
#pragma once

#include "families/map/loops.h"
#include "families/map/plan.h"
#include "runtime/cpu/view.h"

namespace ax::cpu {

class BlockMapper {
 public:
  // One thread's blocks.
  struct Workspace {
    std::array<Block, kMaxOperands> gathered;
    std::array<Block, kMaxOperands> widened;
    Block result;
    Block narrowed;
  };

  // By slot, the operands that are already gathered.
  using Sources = std::array<const std::byte*, kMaxOperands>;

  explicit BlockMapper(const MapJob& job);

  // Before any block is run, once the operands have their values.
  void tabulate_if_it_pays();

  // An operand with one value becomes a block of it, once for all of a workspace's blocks.
  void fill_uniforms(Workspace& space) const;

  // Writes `n` elements of the output, at most a block, from `step` on.
  void run(Sources sources, int64_t step, int64_t n, Workspace& space) const;

  // Null unless the operand is to be read in tiles.
  [[nodiscard]] const View* transposed(int slot) const {
    return operands_[slot].kind == Operand::Kind::transposed ? &operands_[slot].view : nullptr;
  }

  [[nodiscard]] const std::byte* out() const { return out_; }
  [[nodiscard]] int out_size() const { return out_size_; }

 private:
  struct Operand {
    enum class Kind : uint8_t { number, uniform, strided, transposed };
    Kind kind = Kind::number;
    double number = 0;
    View view;
    Converter widen = nullptr;
  };

  void compute(const Sources& sources, int64_t n, std::byte* out, Workspace& space) const;

  int64_t size_;
  int arity_;
  Map map_;
  Type domain_;
  MapKernel kernel_;
  std::array<Operand, kMaxOperands> operands_;
  std::byte* out_;
  int out_size_;
  Converter narrow_;
  std::vector<uint16_t> table_;
};

}  // namespace ax::cpu
