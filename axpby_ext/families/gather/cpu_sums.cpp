#include "families/gather/cpu_sums.h"

#include <complex>
#include <cstring>

namespace ax::cpu {
namespace {

template <class T>
void add_to(T& sum, T term) {
  if constexpr (std::is_same_v<T, bool>) {
    sum |= term;
  } else {
    sum += term;
  }
}

template <class T>
void add_run(T* __restrict sums, const T* __restrict terms, int64_t n) {
  for (int64_t i = 0; i < n; ++i) add_to(sums[i], terms[i]);
}

}  // namespace

void convert_run(Converter convert, const Elements& from, const Elements& to, int64_t n) {
  if (convert == nullptr) {
    if (to.data != from.data) std::memcpy(to.data, from.data, n * to.item_size());
    return;
  }
  const int64_t whole = n - n % kPack;
  convert(from.data, to.data, whole);
  if (whole == n) return;
  std::array<uint64_t, kPack> last{};
  std::array<uint64_t, kPack> converted;
  std::memcpy(last.data(), from.at(whole), (n - whole) * from.item_size());
  convert(last.data(), converted.data(), kPack);
  std::memcpy(to.at(whole), converted.data(), (n - whole) * to.item_size());
}

Adder::Adder(const ScatterJob& job)
    : indices_(job),
      list_(*job.list),
      sum_type_(sum_type(type_of(*job.out))),
      widen_(converters()(list_.type, sum_type_)) {}

const std::byte* Adder::terms(Sheet values, int64_t columns, int64_t rows,
                              std::array<Block, 2>& scratch) const {
  Elements raw(values.start, list_.type);
  if (values.step != 1 || (rows > 1 && values.pitch != columns)) {
    raw.data = scratch[0].bytes;
    copy(values, raw.sheet(0, 1, columns), columns, rows);
  }
  if (widen_ == nullptr) return raw.data;
  convert_run(widen_, raw, {scratch[1].bytes, sum_type_}, columns * rows);
  return scratch[1].bytes;
}

// With no branch to mispredict.
void Adder::find_hits(const Patch& patch, const Sums& sums, Hits& hits) const {
  int64_t found = 0;
  indices_.for_each(patch, [&](int64_t r) {
    return
        [&hits, &found, sums, first = r * patch.columns.size, lane = patch.row_start(r, kCellSlot),
         across = patch.columns.stride[kCellSlot]](int64_t c, int64_t place) {
          const int64_t cell = lane + c * across + place * sums.stride;
          hits.pick[found] = first + c;
          hits.cell[found] = cell;
          found += (place != kOutside) & math::is_inside(cell, sums.count);
        };
  });
  hits.count = found;
}

template <class T>
void Adder::add_elements(const Patch& patch, const Sums& sums) const {
  std::array<Block, 2> scratch;
  const int64_t columns = patch.columns.size;
  const auto* all = reinterpret_cast<const T*>(
      terms(list_.sheet(patch, kListSlot), columns, patch.rows.size, scratch));
  auto* to = reinterpret_cast<T*>(sums.data);
  if (sums.partial) {
    Hits hits;
    find_hits(patch, sums, hits);
    for (int64_t k = 0; k < hits.count; ++k) add_to(to[hits.cell[k]], all[hits.pick[k]]);
    return;
  }
  indices_.for_each(patch, [&](int64_t r) {
    return [row = all + r * columns, lane = to + patch.row_start(r, kCellSlot), along = sums.stride,
            across = patch.columns.stride[kCellSlot]](int64_t c, int64_t place) {
      if (place != kOutside) add_to(lane[c * across + place * along], row[c]);
    };
  });
}

template <class T>
void Adder::add_rows(const Patch& patch, const Sums& sums) const {
  std::array<Block, 2> scratch;
  Hits hits;
  find_hits(patch.first_column(), sums, hits);
  const int64_t columns = patch.columns.size;
  const Sheet values = list_.sheet(patch, kListSlot);
  const Sheet to{sums.data, sizeof(T), 1, 1};
  for (int64_t k = 0; k < hits.count; ++k) {
    if (k + kRowsAhead < hits.count) {
      values.prefetch(hits.pick[k + kRowsAhead], columns);
      to.prefetch(hits.cell[k + kRowsAhead], columns);
    }
    for (int64_t c = 0; c < columns; c += kBlock) {
      const int64_t n = std::min(kBlock, columns - c);
      Sheet part = values;
      part.start = values.row(hits.pick[k]) + c * values.step * values.item_size;
      add_run(to.row<T>(hits.cell[k]) + c, reinterpret_cast<const T*>(terms(part, n, 1, scratch)),
              n);
    }
  }
}

void Adder::add(const Stretch& picks, const Sums& sums) const {
  const bool by_rows = goes_by_rows(picks.dims);
  const auto as = [&]<class T>(T) {
    picks.for_each_patch(by_rows ? kBlock * picks.dims[0].size : kBlock, [&](const Patch& patch) {
      by_rows ? add_rows<T>(patch, sums) : add_elements<T>(patch, sums);
    });
  };
  switch (sum_type_) {
    case Type::b8: return as(bool{});
    case Type::f32: return as(float{});
    case Type::f64: return as(double{});
    case Type::c64: return as(std::complex<float>{});
    default: return visit_size(size_of(sum_type_), as);  // unsigned, so that they wrap
  }
}

}  // namespace ax::cpu
