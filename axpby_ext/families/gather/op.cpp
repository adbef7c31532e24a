#include "families/gather/op.h"

#include "core/axes.h"
#include "core/dtypes.h"
#include "families/gather/primitive.h"
#include "mlx/ops.h"

namespace ax {
namespace {

// Bool, integer, real or complex.
int kind_of(mx::Dtype dtype) {
  return dtype == mx::bool_ ? 0 : is_integer(type_of(dtype)) ? 1 : dtype != mx::complex64 ? 2 : 3;
}

}  // namespace

mx::array take_along_axis(const mx::array& a, const mx::array& indices, std::optional<int64_t> axis,
                          IndexMode mode, const FillValue& fill_value, mx::Stream stream) {
  const IndexedAxis along = check_indexing(kTake, a, indices, axis, mode, stream);
  const uint64_t fill = fill_bits(kTake, fill_value, a.dtype());
  if (mode == IndexMode::raise) check_range(kTake, a, indices, along, stream);
  return take({a, indices}, along, fill, stream);
}

mx::array scatter_add_along_axis(const mx::array& a, const mx::array& indices,
                                 const mx::array& values, std::optional<int64_t> axis,
                                 IndexMode mode, mx::Stream stream) {
  const IndexedAxis along = check_indexing(kScatter, a, indices, axis, mode, stream);
  check_input(kScatter, "values", values, stream);
  if (kind_of(values.dtype()) > kind_of(a.dtype())) {
    fail<TypeError>(kScatter, "values of dtype ", values.dtype(), " cannot be added to a of dtype ",
                    a.dtype(), ".");
  }
  check_values_shape(kScatter, values.shape(),
                     pick_shape(kScatter, a.shape(), indices.shape(), along));
  if (mode == IndexMode::raise) check_range(kScatter, a, indices, along, stream);

  const mx::array terms =
      insert_axes(is_inexact(a) ? values : mx::astype(values, a.dtype(), stream),
                  last_axes(indices.ndim() - values.ndim(), values.ndim()), stream);
  return scatter_add({a, indices, terms}, along, stream);
}

mx::array embedding(const mx::array& weight, const mx::array& indices, mx::Stream stream) {
  constexpr const char* kOp = "embedding";
  check_input(kOp, "weight", weight, stream);
  if (weight.ndim() == 0) fail(kOp, "weight must have at least one axis, got shape ().");
  const size_t of_row = weight.ndim() - 1;
  if (indices.ndim() == 0) {
    const mx::array rows = embedding(weight, insert_axes(indices, {-1}, stream), stream);
    return drop_axes(rows, last_axes(1, of_row), stream);
  }
  const size_t axis = indices.ndim() - 1;
  const mx::array table = insert_axes(weight, last_axes(axis, weight.ndim()), stream);
  const mx::array picks = insert_axes(indices, last_axes(of_row), stream);
  const IndexedAxis along = check_indexing(kOp, table, picks, axis, IndexMode::fill, stream);
  return take({table, picks}, along, fill_bits(kOp, {}, weight.dtype()), stream);
}

}  // namespace ax
