#include "cpu/scatter_sums.h"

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
void add_elements(T* sums, int64_t count, const int64_t* offsets, const T* terms, int64_t n) {
  // What is left out goes here, in turn: a branch would be mispredicted, and one sum would be a
  // chain.
  std::array<T, 16> spare{};
  for (int64_t i = 0; i < n; ++i) {
    const std::array<T*, 2> bases = {spare.data(), sums};
    const bool inside = math::is_inside(offsets[i], count);
    add_to(bases[inside][inside ? offsets[i] : i & 15], terms[i]);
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
    : locator_(job),
      list_(*job.list),
      sum_type_(sum_type(type_of(*job.out))),
      widen_(kernels().converter(list_.type, sum_type_)) {}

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

template <class T>
void Adder::add_as(const Stretch& picks, int64_t stride, T* sums, int64_t count) const {
  std::array<int64_t, kBlock> offsets;
  std::array<Block, 2> scratch;
  const auto read = [&](Sheet values, int64_t columns, int64_t rows) {
    return reinterpret_cast<const T*>(terms(values, columns, rows, scratch));
  };
  if (!goes_by_rows(picks.dims)) {
    return picks.for_each_patch(kBlock, [&](const Patch& patch) {
      locator_.locate(patch, kCellSlot, stride, offsets.data());
      const T* terms = read(list_.sheet(patch, kListSlot), patch.columns.size, patch.rows.size);
      add_elements(sums, count, offsets.data(), terms, patch.size());
    });
  }
  picks.for_each_patch(kBlock * picks.dims[0].size, [&](const Patch& patch) {
    locator_.locate(patch.heads(), kCellSlot, stride, offsets.data());
    const Sheet values = list_.sheet(patch, kListSlot);
    for (int64_t r = 0; r < patch.rows.size; ++r) {
      if (!math::is_inside(offsets[r], count)) continue;
      for (int64_t c = 0; c < patch.columns.size; c += kBlock) {
        const int64_t n = std::min(kBlock, patch.columns.size - c);
        Sheet part = values;
        part.start = values.row(r) + c * values.step * values.item_size;
        add_run(sums + offsets[r] + c, read(part, n, 1), n);
      }
    }
  });
}

void Adder::add(const Stretch& picks, int64_t stride, std::byte* sums, int64_t count) const {
  const auto as = [&]<class T>(T) { add_as(picks, stride, reinterpret_cast<T*>(sums), count); };
  switch (sum_type_) {
    case Type::b8: return as(bool{});
    case Type::f32: return as(float{});
    case Type::f64: return as(double{});
    case Type::c64: return as(std::complex<float>{});
    default: return with_word_of_size(size_of(sum_type_), as);  // unsigned, so that they wrap
  }
}

}  // namespace ax::cpu
