#include "cpu/gather_patch.h"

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
      with_word_of_size(from.item_size, [=]<class T>(T) {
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

template <class I, bool kClip>
void Locator::locate_as(const Patch& patch, int slot, int64_t stride,
                        int64_t* __restrict offsets) const {
  const Sheet indices = indices_.sheet(patch, kIndexSlot);
  const int64_t length = length_;
  const int64_t columns = patch.columns.size;
  const int64_t lane_stride = patch.columns.stride[slot];
  for (int64_t r = 0; r < patch.rows.size; ++r) {
    indices.prefetch_after(r, columns);
    const I* row = indices.row<I>(r);
    const int64_t lane = patch.start[slot] + r * patch.rows.stride[slot];
    for (int64_t c = 0; c < columns; ++c) {
      I index = row[c * indices.step];
      if constexpr (std::is_same_v<I, uint64_t>) index = std::min<I>(index, INT64_MAX);
      const int64_t place = math::place_of<int64_t>(index, length, kClip);
      *offsets++ =
          math::is_inside(place, length) ? lane + c * lane_stride + place * stride : kOutside;
    }
  }
}

void Locator::locate(const Patch& patch, int slot, int64_t stride, int64_t* offsets) const {
  const auto as = [&]<class I>(I) {
    clip_ ? locate_as<I, true>(patch, slot, stride, offsets)
          : locate_as<I, false>(patch, slot, stride, offsets);
  };
  with_word_of_size(indices_.item_size(), [&]<class U>(U) {
    is_signed_integer(indices_.type) ? as(std::make_signed_t<U>{}) : as(U{});
  });
}

}  // namespace ax::cpu
