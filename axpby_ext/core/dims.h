// Index spaces that several arrays are walked over together.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "math/types.h"
#include "mlx/array.h"

namespace mx = mlx::core;

namespace ax {

// A walk has a slot for each operand and one for the output.
constexpr int kOutputSlot = kMaxOperands;
constexpr int kSlots = kMaxOperands + 1;

// The most dimensions longer than 1 that an op takes.
constexpr int kMaxDims = 32;

struct Dim {
  int64_t size = 1;
  std::array<int64_t, kSlots> stride{};  // in elements
};

// Innermost first.
using Dims = std::vector<Dim>;

// The arrays of a walk, by slot. An empty slot has stride 0 throughout.
using Slots = std::array<const mx::array*, kSlots>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

inline Type type_of(mx::Dtype dtype) { return static_cast<Type>(dtype.val()); }

inline Type type_of(const mx::array& a) { return type_of(a.dtype()); }

// A dimension for each axis of `shape`, with the strides of the arrays broadcast to it. Every plan
// starts here, and an array that does not broadcast is refused, so no walk leaves its arrays.
Dims broadcast_dims(const mx::Shape& shape, const Slots& arrays);

// The same walk in as few dimensions as possible, and at least one.
Dims collapse(const Dims& dims);

// The walk of one slot alone, collapsed, moved to slot 0.
Dims only_slot(const Dims& dims, int slot);

// Orders dimensions by a slot's strides, so that the walk follows its memory.
void sort_by_stride(Dims& dims, int slot);

int64_t volume(std::span<const Dim> dims);

// Whether a slot's offset at every step of the walk is the step's number.
bool is_dense(const Dims& dims, int slot);

// Whether a slot stays on one element.
bool is_uniform(const Dims& dims, int slot);

// Whether the steps and every slot's offsets can be held in 32 bits.
bool fits_32_bits(const Dims& dims);

// Every slot's offset at a step of the walk.
inline std::array<int64_t, kSlots> offsets_at(std::span<const Dim> dims, int64_t step) {
  std::array<int64_t, kSlots> offsets{};
  for (size_t i = 0; i < dims.size() && step != 0; ++i) {
    const int64_t turns = step < dims[i].size ? 0 : step / dims[i].size;
    const int64_t position = step - turns * dims[i].size;
    step = turns;
    for (int slot = 0; slot < kSlots; ++slot) offsets[slot] += position * dims[i].stride[slot];
  }
  return offsets;
}

}  // namespace ax
