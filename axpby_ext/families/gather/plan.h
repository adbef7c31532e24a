// The index spaces of a gather along an axis and of its transpose, the scatter. math/index.h has
// the terms. A lane is a line of the table along the indexed axis, and a slice is the block of
// cells that share their place on all axes before it. A pick is an element of the list.
#pragma once

#include "core/dims.h"
#include "core/limits.h"
#include "math/index.h"

namespace ax {

// Bytes of a gathered or scattered array that a CPU thread works on at once, in its cache.
AX_LIMIT(table_cache_bytes, 1 << 18)
// The same for a GPU threadgroup, in its memory.
AX_LIMIT(table_stage_bytes, kFromHardware)
// The same for a whole GPU, in its last cache.
AX_LIMIT(table_strip_bytes, kFromHardware)

struct Indexing {
  const mx::array* table;
  const mx::array* indices;
  const mx::array* list;
  bool clip;

  // Set by plan_indexing. The table's and the cells' strides in a walk of picks lead to the start
  // of the lane.
  Dims cells{};
  Dims axis{};            // the indexed axis: several dimensions if a view is indexed as if flat
  Dims picks{};           // in the list's order
  Dims picks_by_slice{};  // each slice's picks together, and those of each lane in the list's order
  int64_t length = 0;     // of the indexed axis
  int64_t pitch = 0;      // cells between neighbours on it
  int64_t slices = 0;

  [[nodiscard]] int64_t slice_cells() const { return length * pitch; }
  [[nodiscard]] int64_t slice_picks() const { return volume(picks) / slices; }
};

// Fills the list.
struct GatherJob : Indexing {
  uint64_t fill;  // the bits of what an index out of range gives
};

struct ScatterJob : Indexing {
  const mx::array* out;  // row-major; it may have taken over the table's memory
  bool in_place;         // whether it has
  bool from_zeros;       // whether the table is known to be all zeros, and need not be read
};

// The table is broadcast to `cell_shape`, and the indices and the list to `pick_shape`. Where the
// two shapes differ in rank, the index runs over all of the table's axes from `axis` on.
void plan_indexing(Indexing& job, const mx::Shape& cell_shape, const mx::Shape& pick_shape,
                   int axis);

// Whether a dimension of a walk of picks goes from lane to lane.
inline bool crosses_lanes(const Dim& dim) { return dim.stride[kCellSlot] != 0; }

// Whether one index picks each row of a walk, and that is a row of cells too.
inline bool picks_whole_rows(const Dims& picks) {
  return picks[0].stride[kIndexSlot] == 0 && picks[0].stride[kCellSlot] == 1;
}

// The type that a scatter adds in: float32 for the half types, and otherwise the type itself.
inline Type sum_type(Type type) { return is_half(type) ? Type::f32 : type; }

}  // namespace ax
