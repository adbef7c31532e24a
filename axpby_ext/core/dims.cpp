#include "core/dims.h"

#include <algorithm>
#include <cstdlib>

#include "core/checks.h"
#include "core/limits.h"

namespace ax {

Dims broadcast_dims(const mx::Shape& shape, const Slots& arrays) {
  Dims dims(shape.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    dims[i].size = shape[shape.size() - 1 - i];
    for (int slot = 0; slot < kSlots; ++slot) {
      const mx::array* a = arrays[slot];
      if (a == nullptr || i >= a->ndim() || a->shape()[a->ndim() - 1 - i] == 1) continue;
      if (a->shape()[a->ndim() - 1 - i] != dims[i].size) {
        fail("mlx_axpby", "An array of shape ", describe(a->shape()), " does not fit a loop over ",
             describe(shape), ".");
      }
      dims[i].stride[slot] = a->strides()[a->ndim() - 1 - i];
    }
  }
  return dims;
}

Dims collapse(const Dims& dims) {
  const auto continues = [](const Dim& inner, const Dim& outer) {
    return std::ranges::equal(inner.stride, outer.stride,
                              [&](int64_t in, int64_t out) { return in * inner.size == out; });
  };
  Dims merged;
  for (const Dim& dim : dims) {
    if (dim.size == 1) continue;
    if (!merged.empty() && continues(merged.back(), dim)) {
      merged.back().size *= dim.size;
    } else {
      merged.push_back(dim);
    }
  }
  if (merged.empty()) merged.emplace_back();
  return merged;
}

Dims only_slot(const Dims& dims, int slot) {
  Dims own = dims;
  for (Dim& dim : own) dim.stride = {dim.stride[slot]};
  return collapse(own);
}

void sort_by_stride(Dims& dims, int slot) {
  std::ranges::stable_sort(dims, {}, [slot](const Dim& dim) { return std::abs(dim.stride[slot]); });
}

int64_t volume(std::span<const Dim> dims) {
  int64_t product = 1;
  for (const Dim& dim : dims) product *= dim.size;
  return product;
}

bool is_dense(const Dims& dims, int slot) {
  int64_t expected = 1;
  for (const Dim& dim : dims) {
    if (dim.size != 1 && dim.stride[slot] != expected) return false;
    expected *= dim.size;
  }
  return true;
}

bool is_uniform(const Dims& dims, int slot) {
  return std::ranges::all_of(dims, [slot](const Dim& dim) { return dim.stride[slot] == 0; });
}

bool fits_32_bits(const Dims& dims) {
  for (int slot = 0; slot < kSlots; ++slot) {
    int64_t reach = 0;
    for (const Dim& dim : dims) reach += dim.size * std::abs(dim.stride[slot]);
    if (reach > limits::max_offset_32) return false;
  }
  return volume(dims) <= limits::max_offset_32;
}

}  // namespace ax
