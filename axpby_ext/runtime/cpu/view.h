// Reads any view as the contiguous blocks that the kernels take.
#pragma once

#include <cstddef>

#include "core/dims.h"
#include "runtime/cpu/loops.h"

namespace ax::cpu {

// Elements in a block. Longer blocks spread the cost of a call; the blocks of all operands should
// fit in the first-level cache together.
constexpr int64_t kBlock = 1024;

// Room for a block of any type.
struct Block {
  alignas(64) std::byte bytes[kBlock * 8];
};

// Calls `f` with a zero of the unsigned type of this size.
template <class F>
void visit_size(int item_size, F f) {
  switch (item_size) {
    case 1: return f(uint8_t{});
    case 2: return f(uint16_t{});
    case 4: return f(uint32_t{});
    default: return f(uint64_t{});
  }
}

// An array in the order of a walk. It does not keep the array alive.
class View {
 public:
  View() = default;
  View(const mx::array& array, const Dims& dims, int slot);

  // `n` elements from step `start` on: in place if they are contiguous, else copied to `scratch`.
  const std::byte* read(int64_t start, int64_t n, std::byte* scratch) const {
    return is_dense_ ? at(start) : read_strided(start, n, scratch);
  }

  [[nodiscard]] const std::byte* at(int64_t offset) const { return data_ + offset * item_size_; }
  [[nodiscard]] int item_size() const { return item_size_; }

 private:
  const std::byte* read_strided(int64_t start, int64_t n, std::byte* scratch) const;

  const std::byte* data_ = nullptr;
  int item_size_ = 0;
  Dims dims_;
  bool is_dense_ = false;
};

// Copies `n` elements to `scratch`, unless they are there, and adds zeros up to a whole pack.
const std::byte* pad_to_pack(const std::byte* from, int64_t n, int item_size, std::byte* scratch);

// Writes one element `n` times.
void repeat(const void* element, int64_t n, int item_size, std::byte* to);

// Writes a number `n` times, in a type that functions compute in.
void fill(std::byte* to, int64_t n, Type type, double number);

// to[r * pitch + c] = from[c * stride + r] for r < rows and c < columns, counted in elements.
void transpose(const std::byte* from, int64_t stride, int64_t rows, int64_t columns, int item_size,
               std::byte* to, int64_t pitch);

}  // namespace ax::cpu
