#include "runtime/cpu/view.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/cpu/memory.h"

namespace ax::cpu {
namespace {

template <class T>
void copy_rows(const T* from, Dim columns, Dim rows, T* __restrict to) {
  const auto copy = [&](auto stride) {
    for (int64_t r = 0; r < rows.size; ++r) {
      const T* row = from + r * rows.stride[0];
      for (int64_t c = 0; c < columns.size; ++c) to[r * columns.size + c] = row[c * stride];
    }
  };
  if (columns.stride[0] == 1 && columns.size * sizeof(T) >= 2 * kCacheLine) {
    for (int64_t r = 0; r < rows.size; ++r) {
      std::memcpy(to + r * columns.size, from + r * rows.stride[0], columns.size * sizeof(T));
    }
    return;
  }
  // The compiler vectorises a loop whose stride it knows.
  switch (columns.stride[0]) {
    case -1: return copy(std::integral_constant<int64_t, -1>{});
    case 0: return copy(std::integral_constant<int64_t, 0>{});
    case 1: return copy(std::integral_constant<int64_t, 1>{});
    case 2: return copy(std::integral_constant<int64_t, 2>{});
    default: return copy(columns.stride[0]);
  }
}

template <class T>
struct RowOf {
  typedef T type __attribute__((vector_size(16)));  // NOLINT(modernize-use-using)
};

// A square of 16-byte rows, which every instruction set can interleave in one step.
template <class T>
struct Square {
  static constexpr int kSide = 16 / sizeof(T);
  using Row = typename RowOf<T>::type;

  template <int kFirst, int... I>
  static Row interleave(Row a, Row b, std::integer_sequence<int, I...> /*lanes*/) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, (kFirst + I / 2 + I % 2 * kSide)...);
#else
    return __builtin_shuffle(a, b, Row{(kFirst + I / 2 + I % 2 * kSide)...});
#endif
  }

  // Interleaving the two halves of the rows, log2(kSide) times, transposes them. Only the first
  // `kept` rows of the result are stored.
  AX_FN void transpose(const T* from, int64_t stride, T* to, int64_t pitch, int64_t kept) {
    constexpr auto kLanes = std::make_integer_sequence<int, kSide>{};
    std::array<Row, kSide> rows;
    AX_UNROLL
    for (int i = 0; i < kSide; ++i) std::memcpy(&rows[i], from + i * stride, sizeof(Row));
    AX_UNROLL
    for (int step = 1; step < kSide; step *= 2) {
      const auto before = rows;
      AX_UNROLL
      for (int i = 0; i < kSide / 2; ++i) {
        rows[2 * i] = interleave<0>(before[i], before[i + kSide / 2], kLanes);
        rows[2 * i + 1] = interleave<kSide / 2>(before[i], before[i + kSide / 2], kLanes);
      }
    }
    AX_UNROLL
    for (int i = 0; i < kSide; ++i) {
      if (i < kept) std::memcpy(to + i * pitch, &rows[i], sizeof(Row));
    }
  }
};

// How many source rows ahead a transposition asks for. They are too short and too far apart for
// the hardware to predict.
constexpr int64_t kPrefetchRows = 8;

template <class T>
void transpose_elements(const T* from, int64_t stride, int64_t rows, int64_t columns, T* to,
                        int64_t pitch) {
  constexpr int kSide = Square<T>::kSide;
  constexpr int64_t kPerLine = kCacheLine / sizeof(T);
  const int64_t whole_rows = rows - rows % kSide;
  // A last square that is not whole reads on past the end of its source rows, which it may do
  // wherever enough of them follow.
  const int64_t spared = whole_rows == rows ? 0 : stride > 0 ? ceil_div(kSide, stride) : columns;
  const int64_t fast_columns = std::max<int64_t>(columns - spared, 0) / kSide * kSide;
  const int64_t whole_columns = columns - columns % kSide;
  const bool scattered = stride != rows;
  for (int64_t c = 0; c < whole_columns; c += kSide) {
    const T* source = from + c * stride;
    for (int64_t r = 0; scattered && c + kPrefetchRows + kSide <= columns && r < rows;
         r += kPerLine) {
      for (int i = 0; i < kSide; ++i) {
        __builtin_prefetch(source + (kPrefetchRows + i) * stride + r, 0, 2);
      }
    }
    for (int64_t r = 0; r < whole_rows; r += kSide) {
      Square<T>::transpose(source + r, stride, to + r * pitch + c, pitch, kSide);
    }
    if (whole_rows < rows && c < fast_columns) {
      Square<T>::transpose(source + whole_rows, stride, to + whole_rows * pitch + c, pitch,
                           rows - whole_rows);
    }
  }
  for (int64_t c = whole_rows == rows ? whole_columns : fast_columns; c < columns; ++c) {
    for (int64_t r = c < whole_columns ? whole_rows : 0; r < rows; ++r) {
      to[r * pitch + c] = from[c * stride + r];
    }
  }
}

}  // namespace

View::View(const mx::array& array, const Dims& dims, int slot)
    : data_(array.data<std::byte>()),
      item_size_(static_cast<int>(array.itemsize())),
      dims_(only_slot(dims, slot)),
      is_dense_(is_dense(dims_, 0)) {}

const std::byte* View::read_strided(int64_t start, int64_t n, std::byte* scratch) const {
  const Dim& inner = dims_[0];
  const Dim outer = dims_.size() > 1 ? dims_[1] : Dim{};
  for (int64_t done = 0; done < n;) {
    const int64_t step = start + done;
    const std::byte* from = at(offsets_at(dims_, step)[0]);
    Dim columns = inner;
    Dim rows = outer;
    columns.size = std::min(n - done, inner.size - step % inner.size);
    if (columns.size == n && inner.stride[0] == 1) return from;
    rows.size = columns.size < inner.size ? 1
                                          : std::min((n - done) / inner.size,
                                                     outer.size - step / inner.size % outer.size);
    visit_size(item_size_, [&]<class T>(T) {
      copy_rows(reinterpret_cast<const T*>(from), columns, rows,
                reinterpret_cast<T*>(scratch) + done);
    });
    done += rows.size * columns.size;
  }
  return scratch;
}

const std::byte* pad_to_pack(const std::byte* from, int64_t n, int item_size, std::byte* scratch) {
  if (from != scratch) std::memcpy(scratch, from, n * item_size);
  std::memset(scratch + n * item_size, 0, (round_up(n, kPack) - n) * item_size);
  return scratch;
}

void repeat(const void* element, int64_t n, int item_size, std::byte* to) {
  visit_size(item_size, [&]<class T>(T value) {
    std::memcpy(&value, element, sizeof(T));
    std::fill_n(reinterpret_cast<T*>(to), n, value);
  });
}

void fill(std::byte* to, int64_t n, Type type, double number) {
  if (is_integer(type)) {
    const auto whole = static_cast<int64_t>(number);  // little-endian, so its start is any width's
    return repeat(&whole, n, size_of(type), to);
  }
  const Complex<float> narrow = {static_cast<float>(number), 0.0f};
  repeat(type == Type::f64 ? static_cast<const void*>(&number) : &narrow, n, size_of(type), to);
}

void transpose(const std::byte* from, int64_t stride, int64_t rows, int64_t columns, int item_size,
               std::byte* to, int64_t pitch) {
  visit_size(item_size, [&]<class T>(T) {
    transpose_elements(reinterpret_cast<const T*>(from), stride, rows, columns,
                       reinterpret_cast<T*>(to), pitch);
  });
}

}  // namespace ax::cpu
