#include "families/gather/cpu_places.h"

namespace ax::cpu {

int64_t Indices::resolve(uint64_t bits) const {
  const int spare = 64 - 8 * elements_.item_size();
  const int64_t index = is_signed_integer(elements_.type)
                            ? static_cast<int64_t>(bits << spare) >> spare
                            : static_cast<int64_t>(std::min<uint64_t>(bits, INT64_MAX));
  const int64_t place = math::place_of(index, length_, clip_);
  return math::is_inside(place, length_) ? place : kOutside;
}

void Indices::row_places(const Patch& patch, int64_t* places) const {
  for_each(patch.first_column(), [places](int64_t /*r*/) {
    return [places](int64_t c, int64_t place) { places[c] = place; };
  });
}

}  // namespace ax::cpu
