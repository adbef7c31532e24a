#include "families/gather/cpu_patch.h"

#include <cstring>

namespace ax::cpu {

void copy(const Sheet& from, const Sheet& to, int64_t columns, int64_t rows) {
  if (from.pitch == 1 && std::abs(from.step) > 1 && to.step == 1) {
    return transpose(from.start, from.step, rows, columns, from.item_size, to.start, to.pitch);
  }
  for (int64_t r = 0; r < rows; ++r) {
    from.prefetch_after(r, columns);
    to.prefetch_after(r, columns);
    if (from.step == 1 && to.step == 1) {
      std::memcpy(to.row(r), from.row(r), columns * from.item_size);
    } else if (from.step == 0 && to.step == 1) {
      repeat(from.row(r), columns, from.item_size, to.row(r));
    } else {
      visit_size(from.item_size, [=]<class T>(T) {
        for (int64_t c = 0; c < columns; ++c) {
          to.row<T>(r)[c * to.step] = from.row<T>(r)[c * from.step];
        }
      });
    }
  }
}

Patch Stretch::patch_at(int64_t step, int64_t most) const {
  Patch patch{offsets_at(dims, step), dims[0], dims.size() > 1 ? dims[1] : Dim{}};
  for (int slot = 0; slot < kSlots; ++slot) patch.start[slot] += origin[slot];
  const int64_t width = dims[0].size;
  const int64_t left = std::min(end - step, most);
  patch.columns.size = std::min(left, width - step % width);
  patch.rows.size = patch.columns.size < width
                        ? 1
                        : std::min(left / width, patch.rows.size - step / width % patch.rows.size);
  return patch;
}

}  // namespace ax::cpu
