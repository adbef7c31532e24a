#include "families/matmul/cpu_operands.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstring>

#include "math/half.h"
#include "runtime/cpu/view.h"

namespace ax::cpu {
namespace {

// `n` elements, at most a block, as contiguous ones: in place if they are.
const std::byte* gather(const std::byte* from, int64_t stride, int item_size, int64_t n,
                        Block& scratch) {
  if (stride == 1) return from;
  visit_size(item_size, [&]<class T>(T) {
    for (int64_t i = 0; i < n; ++i)
      std::memcpy(scratch.bytes + i * sizeof(T), from + i * stride * item_size, sizeof(T));
  });
  return scratch.bytes;
}

template <class T>
T read_as(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return value;
}

}  // namespace

void convert_line(Converter convert, const std::byte* from, int from_size, std::byte* to,
                  int to_size, int64_t n) {
  if (convert == nullptr) return void(std::memcpy(to, from, n * to_size));
  const int64_t whole = n - n % kPack;
  convert(from, to, whole);
  if (whole == n) return;
  std::array<double, kPack> padded{};
  std::array<double, kPack> converted{};
  std::memcpy(padded.data(), from + whole * from_size, (n - whole) * from_size);
  convert(padded.data(), converted.data(), kPack);
  std::memcpy(to + whole * to_size, converted.data(), (n - whole) * to_size);
}

Dense::Dense(const mx::array& array, int slot, int64_t row_stride, Type domain)
    : data_(array.size() == 0 ? nullptr : array.data<std::byte>()),
      slot_(slot),
      item_size_(static_cast<int>(array.itemsize())),
      row_stride_(row_stride),
      column_stride_(array.ndim() > 0 && array.shape(-1) > 1 ? array.strides(-1) : 0),
      widen_(converters()(type_of(array), domain)),
      widen_rows_(domain == Type::f32 ? matmul_loops().widener(type_of(array)) : nullptr) {}

const std::byte* Dense::at(const Offsets& offsets, int64_t row, int64_t column) const {
  return data_ + (offsets[slot_] + row * row_stride_ + column * column_stride_) * item_size_;
}

template <class T>
blas::Matrix<T> Dense::read(const Offsets& offsets, Range rows, Range columns,
                            Buffer<T>& buffer) const {
  // The BLAS takes either layout, so the copy follows the memory.
  const bool transposed = row_stride_ == 1 && column_stride_ != 1;
  Dense stored = *this;
  if (transposed) {
    std::swap(stored.row_stride_, stored.column_stride_);
    std::swap(rows, columns);
  }
  const int64_t stride = rows.count == 1 ? columns.count : stored.row_stride_;
  if (widen_ == nullptr && stored.column_stride_ == 1 && stride >= columns.count &&
      stride <= INT_MAX) {
    const std::byte* first = stored.at(offsets, rows.start, columns.start);
    return {reinterpret_cast<const T*>(first), stride, transposed};
  }
  const int64_t pitch = buffer.make_room(rows.count, columns.count);
  stored.copy(offsets, rows, columns, buffer.data(), pitch);
  return {buffer.data(), pitch, transposed};
}

template <class T>
void Dense::copy(const Offsets& offsets, Range rows, Range columns, T* to, int64_t pitch) const {
  if (widen_rows_ != nullptr && column_stride_ == 1) {
    return widen_rows_(at(offsets, rows.start, columns.start), row_stride_,
                       reinterpret_cast<float*>(to), pitch, rows.count, columns.count);
  }
  Block scratch;
  for (int64_t r = 0; r < rows.count; ++r) {
    for (int64_t c = 0; c < columns.count; c += kBlock) {
      const int64_t n = std::min(kBlock, columns.count - c);
      const std::byte* first = at(offsets, rows.start + r, columns.start + c);
      convert_line(widen_, gather(first, column_stride_, item_size_, n, scratch), item_size_,
                   reinterpret_cast<std::byte*>(to + r * pitch + c), sizeof(T), n);
    }
  }
}

template blas::Matrix<float> Dense::read(const Offsets&, Range, Range, Buffer<float>&) const;
template blas::Matrix<double> Dense::read(const Offsets&, Range, Range, Buffer<double>&) const;
template void Dense::copy(const Offsets&, Range, Range, float*, int64_t) const;
template void Dense::copy(const Offsets&, Range, Range, double*, int64_t) const;

Quantized::Quantized(const MatmulJob& job)
    : format_(job.quantization.value()),
      words_(table_of(job.arrays[kRightSlot])),
      scales_(table_of(job.arrays[kScalesSlot])),
      biases_(table_of(job.arrays[kBiasesSlot])),
      dequantize_(matmul_loops().dequantizer(format_.mode, format_.bits)) {}

Quantized::Table Quantized::table_of(const mx::array* a) {
  if (a == nullptr || a->size() == 0) return {};
  return {a->data<std::byte>(), type_of(*a), a->strides(-2), a->strides(-1)};
}

float Quantized::value_at(const Table& table, const std::byte* element) const {
  switch (table.type) {
    case Type::u8: return math::decode_scale(format_.mode, read_as<uint8_t>(element));
    case Type::f16: return math::widen_float16<uint32_t>(read_as<uint16_t>(element));
    case Type::bf16: return math::widen_bfloat16<uint32_t>(read_as<uint16_t>(element));
    default: return read_as<float>(element);
  }
}

// The columns are whole packs, and a pack lies within one group.
void Quantized::dequantize_row(const Offsets& offsets, int64_t row, Range columns,
                               float* to) const {
  const int group_shift = std::countr_zero(static_cast<unsigned>(format_.group_size));
  std::array<float, kBlock / kPack> scales;
  std::array<float, kBlock / kPack> biases;
  Block scratch;
  for (int64_t done = 0; done < columns.count; done += kBlock) {
    const int64_t first = columns.start + done;
    const int64_t packs = std::min(kBlock, columns.count - done) / kPack;
    for (int64_t p = 0; p < packs;) {
      const int64_t group = (first + p * kPack) >> group_shift;
      const float scale = value_at(scales_, scales_.at(offsets[kScalesSlot], row, group));
      const float bias = biases_.data == nullptr
                             ? 0
                             : value_at(biases_, biases_.at(offsets[kBiasesSlot], row, group));
      for (; p < packs && (first + p * kPack) >> group_shift == group; ++p) {
        scales[p] = scale;
        biases[p] = bias;
      }
    }
    const int64_t byte = first * format_.bits / 8;
    const int64_t words = ceil_div(byte % 4 + packs * kPack * format_.bits / 8, 4);
    const std::byte* codes = gather(words_.at(offsets[kRightSlot], row, byte / 4),
                                    words_.column_stride, 4, words, scratch);
    dequantize_(codes + byte % 4, scales.data(), biases.data(), to + done, packs);
  }
}

blas::Matrix<float> Quantized::read(const Offsets& offsets, Range rows, Range columns,
                                    Buffer<float>& buffer) const {
  if (format_.transpose) std::swap(rows, columns);
  const int64_t pitch = buffer.make_room(rows.count, columns.count);
  for (int64_t r = 0; r < rows.count; ++r)
    dequantize_row(offsets, rows.start + r, columns, buffer.data() + r * pitch);
  return {buffer.data(), pitch, format_.transpose};
}

}  // namespace ax::cpu
