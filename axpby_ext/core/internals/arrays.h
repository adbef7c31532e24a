// How MLX lays out its classes and its arrays' memory.
#pragma once

#include <cstring>

#include "math/types.h"
#include "mlx/backend/common/utils.h"

// MLX's wheels are built with NDEBUG, and its allocator has more members without.
// A change shows as: a crash at the first allocation, in any test.
#if !defined(NDEBUG)
#error "Define NDEBUG: the layout of MLX's classes depends on it."
#endif

namespace mx = mlx::core;

namespace ax::internals {

// Type is numbered as MLX's dtypes are.
// A change shows as: one of these failing, or test_every_dtype.
static_assert(static_cast<int>(mx::Dtype::Val::int8) == static_cast<int>(Type::i8));
static_assert(static_cast<int>(mx::Dtype::Val::float64) == static_cast<int>(Type::f64));
static_assert(static_cast<int>(mx::Dtype::Val::complex64) == kTypeCount - 1);

// Of this header of MLX's, only the inline functions and check_contiguity can be linked. So
// core/dims.h collapses dimensions itself, with 64-bit offsets where MLX's elem_to_loc has 32.
// A change shows as: an error when compiling, or an undefined symbol at import.
inline mx::Strides row_major_strides(const mx::Shape& shape) {
  return mx::make_contiguous_strides(shape);
}

inline mx::array::Flags dense_flags(const mx::Shape& shape, const mx::Strides& strides) {
  const auto [size, row_major, column_major] = mx::check_contiguity(shape, strides);
  return {true, row_major, column_major};
}

// Makes `out` a view of `in` that may reorder or repeat its elements. MLX's `contiguous` flag says
// that the memory has no gaps, which stays so.
// A change shows as: MLX's ops misreading our results, in the tests of vmap.
inline void make_view(mx::array& out, const mx::array& in, const mx::Strides& strides) {
  if (out.size() == 0) return out.set_data(mx::allocator::malloc(0));
  mx::array::Flags flags = dense_flags(out.shape(), strides);
  flags.contiguous = in.flags().contiguous;
  out.copy_shared_buffer(in, strides, flags, in.data_size());
}

// While a primitive is evaluated: a view of `a`, which is row-major unless `shape` only adds last
// axes of length 1.
inline mx::array with_shape(const mx::array& a, const mx::Shape& shape) {
  mx::array view(shape, a.dtype(), nullptr, {});
  mx::Strides strides = a.flags().row_contiguous ? row_major_strides(shape) : a.strides();
  strides.resize(shape.size(), 1);
  make_view(view, a, strides);
  return view;
}

// While a primitive is evaluated: a[index], as a view.
inline mx::array element_of(const mx::array& a, int64_t index) {
  mx::array view(mx::Shape(a.shape().begin() + 1, a.shape().end()), a.dtype(), nullptr, {});
  const mx::Strides strides(a.strides().begin() + 1, a.strides().end());
  const int64_t offset = a.size() == 0 ? 0 : index * a.strides()[0];
  view.copy_shared_buffer(a, strides, {false, false, false}, view.size(), offset);
  return view;
}

// While a primitive is evaluated: `count` indices of an axis from `start` on, as a view.
inline mx::array slice_of(const mx::array& a, int axis, int64_t start, int64_t count) {
  mx::Shape shape = a.shape();
  shape[a.ndim() + axis] = static_cast<int>(count);
  mx::array view(std::move(shape), a.dtype(), nullptr, {});
  view.copy_shared_buffer(a, a.strides(), {false, false, false}, view.size(),
                          start * a.strides(axis));
  return view;
}

// An array's memory, for as long as something else keeps it. It is a shortcut, which only our
// matmuls on CUDA take.
// A change shows as: the tests of peak memory in test_quantized_matmul.py failing.
class WeakMemory {
 public:
  WeakMemory() = default;
  explicit WeakMemory(const mx::array& a) : data_(a.data_shared_ptr()) {}

  // Makes `a`, which has no memory yet, a row-major array at its start. False if it has been freed.
  bool lend_to(mx::array& a) const {
    mx::array owner(a.shape(), a.dtype(), nullptr, {});
    auto& memory = const_cast<std::shared_ptr<mx::array::Data>&>(owner.data_shared_ptr());
    memory = data_.lock();
    if (memory == nullptr) return false;
    const mx::Strides strides = row_major_strides(a.shape());
    a.copy_shared_buffer(owner, strides, dense_flags(a.shape(), strides), a.size());
    return true;
  }

 private:
  std::weak_ptr<mx::array::Data> data_;
};

// The value at `index` in an evaluated array's memory, which may start at any address.
template <class T>
T value_at(const mx::array& a, size_t index = 0) {
  T value;
  std::memcpy(&value, a.data<std::byte>() + index * sizeof(T), sizeof(T));
  return value;
}

// Whether nothing else needs the memory of `input`, and it is not far too large for `out`.
// A change shows as: test_inputs_are_left_alone failing, or the tests of peak memory.
inline bool can_donate(const mx::array& input, const mx::array& out) {
  return mx::is_donatable(input, out);
}

}  // namespace ax::internals
