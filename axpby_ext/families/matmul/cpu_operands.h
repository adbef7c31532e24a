// Reads a tile of an operand as the BLAS takes it: in place if it can, and otherwise widened or
// dequantized into a buffer. T is float, or double for a float64 result.
#pragma once

#include <vector>

#include "families/matmul/blas.h"
#include "families/matmul/loops.h"
#include "families/matmul/plan.h"
#include "runtime/cpu/memory.h"

namespace ax::cpu {

struct Range {
  int64_t start;
  int64_t count;
};

// Where a member of the batch starts in each of a job's arrays, in elements.
using Offsets = std::array<int64_t, kSlots>;

// Room for a tile, which only grows. Its rows are whole packs, and start on cache lines: a store
// that spans two costs as much as two.
template <class T>
class Buffer {
 public:
  // Returns the pitch of the rows.
  int64_t make_room(int64_t rows, int64_t columns) {
    const int64_t packs = ceil_div(columns, kPack);
    if (std::ssize(packs_) < rows * packs) packs_.resize(rows * packs);
    return packs * kPack;
  }

  [[nodiscard]] T* data() { return reinterpret_cast<T*>(packs_.data()); }

 private:
  struct alignas(kCacheLine) Pack {
    T elements[kPack];
  };

  std::vector<Pack> packs_;
};

// An array's matrices. It does not keep the array alive.
class Dense {
 public:
  Dense(const mx::array& array, int slot, int64_t row_stride, Type domain);

  template <class T>
  blas::Matrix<T> read(const Offsets& offsets, Range rows, Range columns, Buffer<T>& buffer) const;

  // Into a row-major matrix, whatever the array's layout.
  template <class T>
  void copy(const Offsets& offsets, Range rows, Range columns, T* to, int64_t pitch) const;

 private:
  [[nodiscard]] const std::byte* at(const Offsets& offsets, int64_t row, int64_t column) const;

  const std::byte* data_ = nullptr;
  int slot_ = 0;
  int item_size_ = 0;
  int64_t row_stride_ = 0;
  int64_t column_stride_ = 0;
  Converter widen_ = nullptr;
  Widener widen_rows_ = nullptr;
};

// A job's quantized weight, as [K, N].
class Quantized {
 public:
  explicit Quantized(const MatmulJob& job);

  blas::Matrix<float> read(const Offsets& offsets, Range rows, Range columns,
                           Buffer<float>& buffer) const;

 private:
  // One of w, scales and biases.
  struct Table {
    const std::byte* data = nullptr;
    Type type = Type::f32;
    int64_t row_stride = 0;
    int64_t column_stride = 0;

    [[nodiscard]] const std::byte* at(int64_t offset, int64_t row, int64_t column) const {
      return data + (offset + row * row_stride + column * column_stride) * size_of(type);
    }
  };

  static Table table_of(const mx::array* a);

  [[nodiscard]] float value_at(const Table& table, const std::byte* element) const;

  void dequantize_row(const Offsets& offsets, int64_t row, Range columns, float* to) const;

  Quantization format_;
  Table words_;
  Table scales_;
  Table biases_;
  Dequantizer dequantize_;
};

// Converts `n` contiguous elements, reading and writing no others.
void convert_line(Converter convert, const std::byte* from, int from_size, std::byte* to,
                  int to_size, int64_t n);

}  // namespace ax::cpu
