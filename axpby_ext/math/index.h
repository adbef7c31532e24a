// What an index means, on every back end.
#pragma once

#include "math/scalar.h"

namespace ax {

// The slots of a gather's or a scatter's walks. A gather copies from the table to the list, and a
// scatter adds the list to the table. A cell is an element of the table, numbered in row-major
// order.
AX_CONST int kTableSlot = 0;
AX_CONST int kIndexSlot = 1;
AX_CONST int kListSlot = 2;
AX_CONST int kCellSlot = 3;

namespace math {

// The place on an axis that an index names. Check it with `is_inside`, even if `clip` is set: the
// axis may be empty.
template <class I>
AX_FN I place_of(I index, I length, bool clip) {
  const I place = index + (index < 0 ? length : I(0));
  return !clip ? place : place >= length ? length - 1 : place < 0 ? I(0) : place;
}

AX_FN bool is_inside(int32_t place, int32_t length) { return uint32_t(place) < uint32_t(length); }

AX_FN bool is_inside(int64_t place, int64_t length) { return uint64_t(place) < uint64_t(length); }

}  // namespace math
}  // namespace ax
