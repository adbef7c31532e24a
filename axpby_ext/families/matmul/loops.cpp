#include "runtime/cpu/elements.h"
// Its overloads must precede the functions.
#include "families/matmul/loops.h"

namespace ax::cpu {

using math::Words;

// The codes `first` to `first + kLanes` of a pack. Each run of lanes is given the 32 bits that hold
// its codes, and each lane shifts its own down.
template <int kBits>
AX_FN Words codes_at(const std::byte* pack, int first) {
  if constexpr (kBits == 8) {
    const auto bytes = load<math::Vector<uint8_t>>(pack + first);
    return math::extend(__builtin_convertvector(bytes, math::Halves));
  }
  constexpr int kFitting = kBits <= 2 ? 16 : kBits <= 4 ? 8 : 4;
  constexpr int kRun = kFitting < kLanes ? kFitting : kLanes;
  using Window = std::conditional_t<kBits == 1, uint16_t, uint32_t>;
  constexpr uint32_t kLastWindow = kPack * kBits / 8 - sizeof(Window);  // that ends in the pack
  Words lanes{};
  AX_UNROLL
  for (int i = 0; i < kLanes; ++i) lanes[i] = i;
  Words windows{};
  AX_UNROLL
  for (uint32_t start = 0; start < kLanes; start += kRun) {
    const uint32_t bit = (first + start) * kBits;
    const uint32_t byte = bit / 8 < kLastWindow ? bit / 8 : kLastWindow;
    const uint32_t window = load<Window>(pack + byte) >> (bit - 8 * byte);
    windows = math::where(lanes >= start, window, windows);
  }
  return windows >> (lanes % kRun * kBits) & ((1u << kBits) - 1u);
}

template <QuantizationMode kMode, int kBits>
static void dequantize(const std::byte* codes, const float* scales, const float* biases, float* to,
                       int64_t packs) {
  for (int64_t p = 0; p < packs; ++p) {
    AX_UNROLL
    for (int i = 0; i < kPack; i += kLanes) {
      const Words code = codes_at<kBits>(codes + p * kPack * kBits / 8, i);
      store(to + p * kPack + i, math::dequantize(kMode, code, scales[p], biases[p]));
    }
  }
}

static Dequantizer find_dequantizer(QuantizationMode mode, int bits) {
  using enum QuantizationMode;
  if (mode == mxfp8) return dequantize<mxfp8, 8>;
  if (mode != affine) return dequantize<mxfp4, 4>;  // nvfp4 differs only in its scales
  switch (bits) {
    case 1: return dequantize<affine, 1>;
    case 2: return dequantize<affine, 2>;
    case 3: return dequantize<affine, 3>;
    case 4: return dequantize<affine, 4>;
    case 5: return dequantize<affine, 5>;
    case 6: return dequantize<affine, 6>;
    default: return dequantize<affine, 8>;
  }
}

// A tile's rows are too short and too far apart for the hardware to predict, so each asks for the
// one this far on. The ordinary converters ask for the bytes that follow, which are another tile's.
constexpr int64_t kRowsAhead = 8;

template <class Half>
static void widen(const std::byte* source, int64_t stride, float* to, int64_t pitch, int64_t rows,
                  int64_t columns) {
  const int64_t whole = columns - columns % kPack;
  for (int64_t r = 0; r < rows; ++r) {
    const Half* from = reinterpret_cast<const Half*>(source) + r * stride;
    const Half* ahead = r + kRowsAhead < rows ? from + kRowsAhead * stride : from;
    for (int64_t c = 0; c < whole; c += kPack) {
      __builtin_prefetch(ahead + c, 0, 2);
      AX_UNROLL
      for (int i = 0; i < kPack; i += kLanes)
        store(to + r * pitch + c + i, load_floats(from + c + i));
    }
    // An adapter's rows are shorter than a pack.
    for (int64_t c = whole; c < columns; ++c) {
      const uint32_t bits = from[c].bits;
      to[r * pitch + c] =
          std::is_same_v<Half, Float16> ? math::widen_float16(bits) : math::widen_bfloat16(bits);
    }
  }
}

static Widener find_widener(Type type) {
  return type == Type::f16 ? widen<Float16> : type == Type::bf16 ? widen<BFloat16> : nullptr;
}

AX_DEFINE_LOOPS(MatmulLoops, matmul_loops) = {find_dequantizer, find_widener};

}  // namespace ax::cpu
