// The checks that the gather and the scatter make when they are called.
#pragma once

#include "core/checks.h"
#include "families/gather/op.h"

namespace ax {

// How the indices are read.
struct IndexedAxis {
  int axis;
  bool flat;  // whether they run over all of the table's axes from `axis` on
  bool clip;

  bool operator==(const IndexedAxis&) const = default;
};

// Checks everything about `a` and `indices` but the indices' values.
IndexedAxis check_indexing(const char* op, const mx::array& a, const mx::array& indices,
                           std::optional<int64_t> axis, IndexMode mode, mx::Stream stream);

// The shape of the gather: that of the indices, broadcast with the table's other axes.
mx::Shape pick_shape(const char* op, const mx::Shape& table, const mx::Shape& indices,
                     IndexedAxis along);

void check_values_shape(const char* op, const mx::Shape& values, const mx::Shape& picks);

// Evaluates the indices, and throws std::out_of_range for the first that is.
void check_range(const char* op, const mx::array& a, const mx::array& indices, IndexedAxis along,
                 mx::Stream stream);

// The value as an element of the type.
uint64_t fill_bits(const char* op, const FillValue& value, mx::Dtype dtype);

}  // namespace ax
