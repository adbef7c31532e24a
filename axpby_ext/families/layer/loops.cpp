#include "runtime/cpu/elements.h"
// Its overloads must precede the functions.
#include "families/layer/loops.h"

#define AX_INLINE __attribute__((always_inline))

namespace ax::cpu {

// Features that a lane adds up before the sum joins the row's. Two levels keep long rows accurate.
constexpr int kSumBlock = 16 * kPack;

// Unnamed, so that the linker cannot give one instruction set another's copy.
namespace {

template <class W, int N>
struct Lanes {
  typedef W type __attribute__((vector_size(N * sizeof(W))));  // NOLINT(modernize-use-using)
};

// Pairwise, in the same order on every instruction set.
template <class W, int N = kPack, class Bits>
AX_FN W sum_of_lanes(Bits lanes) {
  if constexpr (N == 1) {
    return __builtin_bit_cast(W, lanes);
  } else {
    const auto halves = __builtin_bit_cast(math::Batch<typename Lanes<W, N / 2>::type, 2>, lanes);
    return sum_of_lanes<W, N / 2>(halves.at[0] + halves.at[1]);
  }
}

template <class T>
struct LayerLoops {
  using W = std::conditional_t<std::is_same_v<T, double>, double, float>;
  using V = decltype(load_step(static_cast<const W*>(nullptr)));
  static constexpr int kWidth = kStep<W>;
  static constexpr int kParts = kPack / kWidth;

  // `count` elements, and then `rest`.
  template <class From>
  AX_FN V get(const From* from, int64_t count, W rest = 0) {
    if (count >= kWidth) {
      if constexpr (std::is_same_v<From, W>) {
        return load_step(from);
      } else {
        return load_floats(from);
      }
    }
    From padded[kWidth] = {};
    for (int64_t i = 0; i < count; ++i) padded[i] = from[i];
    W values[kWidth];
    if constexpr (std::is_same_v<From, W>) {
      store(values, load_step(padded));
    } else {
      store(values, load_floats(padded));
    }
    for (int64_t i = count < 0 ? 0 : count; i < kWidth; ++i) values[i] = rest;
    return load_step(values);
  }

  template <class To>
  AX_FN void put(To* to, int64_t count, V values) {
    To padded[kWidth];
    To* whole = count >= kWidth ? to : padded;
    if constexpr (std::is_same_v<To, W>) {
      store(whole, values);
    } else {
      store_floats(whole, values);
    }
    for (int64_t i = 0; count < kWidth && i < count; ++i) to[i] = padded[i];
  }

  // Calls `body` with each vector's first feature and its count.
  template <class Body>
  AX_FN void along(int64_t n, Body body) {
    int64_t i = 0;
    for (; i + kWidth <= n; i += kWidth) body(i, kWidth);
    if (i < n) body(i, n - i);
  }

  // `add` takes sums, a vector's first feature and its count, which may be below 1.
  template <class Add>
  AX_FN math::NormSums<W> sum_along(int64_t n, Add add) {
    math::NormSums<V> total[kParts] = {};
    for (int64_t start = 0; start < n; start += kSumBlock) {
      const int64_t end = n < start + kSumBlock ? n : start + kSumBlock;
      math::NormSums<V> block[kParts] = {};
      int64_t i = start;
      for (; i + kPack <= end; i += kPack) {
        AX_UNROLL
        for (int k = 0; k < kParts; ++k) block[k] = add(block[k], i + k * kWidth, kWidth);
      }
      AX_UNROLL
      for (int k = 0; k < kParts; ++k, i += kWidth) {
        total[k] = merge(total[k], i < end ? add(block[k], i, end - i) : block[k]);
      }
    }
    const auto sum = [&](V math::NormSums<V>::* field) AX_INLINE {
      math::Batch<V, kParts> lanes;
      AX_UNROLL
      for (int k = 0; k < kParts; ++k) lanes.at[k] = total[k].*field;
      return sum_of_lanes<W>(lanes);
    };
    using S = math::NormSums<V>;
    return {sum(&S::square), sum(&S::deviation), sum(&S::dot), sum(&S::dnorm)};
  }

  // `dnorm` takes a vector's first feature and its count.
  template <Norm kNorm, class Dnorm>
  AX_FN math::NormRow<W> measure(const LayerContext& c, const T* x, Dnorm dnorm) {
    const W share = static_cast<W>(1.0 / static_cast<double>(c.width));
    W shift = 0;
    if constexpr (kNorm == Norm::layer) {
      const auto add = [&](math::NormSums<V> s, int64_t i, int64_t count) AX_INLINE {
        s.deviation += get(x + i, count);
        return s;
      };
      shift = sum_along(c.width, add).deviation * share;
    }
    const auto add = [&](math::NormSums<V> s, int64_t i, int64_t count) AX_INLINE {
      return math::add_element(kNorm, s, get(x + i, count, shift), shift, dnorm(i, count));
    };
    return math::norm_row(kNorm, sum_along(c.width, add), shift, share, static_cast<W>(c.eps));
  }

  template <Norm kNorm, class To>
  static void normalize(const LayerContext& c, const T* x, To* y) {
    const auto* gains = static_cast<const W*>(c.gains);
    const auto* biases = static_cast<const W*>(c.biases);
    const auto row = measure<kNorm>(c, x, [](int64_t, int64_t) AX_INLINE { return V{}; });
    along(c.width, [&](int64_t i, int64_t count) AX_INLINE {
      prefetch_ahead(x + c.width + i);
      const V unit = math::normalized(kNorm, row, get(x + i, count));
      const V gain = get(gains + i, count);
      put(y + i, count,
          kNorm == Norm::layer ? math::fmadd(unit, gain, get(biases + i, count)) : unit * gain);
    });
  }

  template <Norm kNorm, class From>
  static void pull_back(const LayerContext& c, const T* x, const From* g, T* dx) {
    const auto* gains = static_cast<const W*>(c.gains);
    auto* weight_sums = static_cast<W*>(c.weight_sums);
    auto* bias_sums = static_cast<W*>(c.bias_sums);
    const auto dnorm = [&](int64_t i, int64_t count)
                           AX_INLINE { return get(g + i, count) * get(gains + i, count); };
    const auto row = measure<kNorm>(c, x, dnorm);
    along(c.width, [&](int64_t i, int64_t count) AX_INLINE {
      prefetch_ahead(x + c.width + i);
      prefetch_ahead(g + c.width + i);
      const V unit = math::normalized(kNorm, row, get(x + i, count));
      const V cotangent = get(g + i, count);
      if (weight_sums != nullptr) {
        put(weight_sums + i, count, math::fmadd(cotangent, unit, get(weight_sums + i, count)));
      }
      if (kNorm == Norm::layer && bias_sums != nullptr) {
        put(bias_sums + i, count, cotangent + get(bias_sums + i, count));
      }
      put(dx + i, count, math::norm_gradient(kNorm, row, unit, cotangent * get(gains + i, count)));
    });
  }

  template <class From, class To>
  static void rotate(const LayerContext& c, const From* x, To* y) {
    const auto* cos = static_cast<const W*>(c.cos);
    const auto* sin = static_cast<const W*>(c.sin);
    const auto turn = [&](int64_t first, int64_t second, int64_t angle, int64_t count) AX_INLINE {
      prefetch_ahead(x + first);
      prefetch_ahead(x + second);
      const V a = get(x + first, count);
      const V b = get(x + second, count);
      put(y + first, count, math::rotated(a, b, load_step(cos + angle), -load_step(sin + angle)));
      put(y + second, count, math::rotated(b, a, load_step(cos + angle), load_step(sin + angle)));
    };
    const int64_t pairs = c.dims / 2;
    if (c.pairing == Pairing::halves) {
      along(pairs, [&](int64_t i, int64_t count) AX_INLINE { turn(i, i + pairs, i, count); });
    } else if constexpr (kWidth == 1) {
      for (int64_t i = 0; i < c.dims; i += 2) turn(i, i + 1, i + 1, 1);
    } else {
      along(c.dims, [&](int64_t i, int64_t count) AX_INLINE {
        prefetch_ahead(x + i);
        const V own = get(x + i, count);
        const auto both = __builtin_bit_cast(typename Lanes<uint64_t, kWidth / 2>::type, own);
        const V partner = __builtin_bit_cast(V, both << 32 | both >> 32);
        put(y + i, count, math::rotated(own, partner, load_step(cos + i), load_step(sin + i)));
      });
    }
    along(c.width - c.dims, [&](int64_t i, int64_t count) AX_INLINE {
      put(y + c.dims + i, count, get(x + c.dims + i, count));
    });
  }

  static void widen(const void* from, double offset, void* to, int64_t n) {
    along(n, [&](int64_t i, int64_t count) AX_INLINE {
      put(static_cast<W*>(to) + i, count,
          get(static_cast<const T*>(from) + i, count) + static_cast<W>(offset));
    });
  }

  static void forward(const LayerContext& c, const void* input, void* result) {
    const auto* x = static_cast<const T*>(input);
    auto* y = static_cast<T*>(result);
    auto* between = static_cast<W*>(c.between);
    if (c.norm == Norm::none) return rotate(c, x, y);
    if (c.norm == Norm::layer) return normalize<Norm::layer>(c, x, y);
    if (c.pairing == Pairing::none) return normalize<Norm::rms>(c, x, y);
    normalize<Norm::rms>(c, x, between);
    rotate(c, between, y);
  }

  static void backward(const LayerContext& c, const void* input, const void* cotangent,
                       void* gradient) {
    const auto* x = static_cast<const T*>(input);
    const auto* g = static_cast<const T*>(cotangent);
    auto* dx = static_cast<T*>(gradient);
    auto* between = static_cast<W*>(c.between);
    if (c.norm == Norm::layer) return pull_back<Norm::layer>(c, x, g, dx);
    if (c.pairing == Pairing::none) return pull_back<Norm::rms>(c, x, g, dx);
    rotate(c, g, between);
    pull_back<Norm::rms>(c, x, between, dx);
  }

  static void rotations(int64_t position, const void* high, const void* low, double gain, void* cos,
                        void* sin, int64_t n) {
    [[maybe_unused]] const math::Sum<float> at = math::long_float(position);
    for (int64_t i = 0; i < n; i += kWidth) {
      const math::Sum<V> rate = {load_step(static_cast<const W*>(high) + i),
                                 load_step(static_cast<const W*>(low) + i)};
      math::Circular<V> by;
      if constexpr (std::is_same_v<W, double>) {
        const double quarters = math::modulo_turn(static_cast<double>(position) * rate.high);
        const double angle = quarters * (std::numbers::pi / 2);
        by = {gain * math::sin(angle), gain * math::cos(angle)};
      } else {
        by = math::rotation_at(math::Sum<V>{math::splat(at.high), math::splat(at.low)}, rate,
                               static_cast<float>(gain));
      }
      store(static_cast<W*>(cos) + i, by.cos);
      store(static_cast<W*>(sin) + i, by.sin);
    }
  }

  static LayerKernels table() { return {widen, forward, backward, rotations}; }
};

}  // namespace

static LayerKernels find_layer(Type type) {
  switch (type) {
    case Type::f16: return LayerLoops<Float16>::table();
    case Type::bf16: return LayerLoops<BFloat16>::table();
    case Type::f64: return LayerLoops<double>::table();
    default: return LayerLoops<float>::table();
  }
}

AX_DEFINE_LOOPS(FindLayerKernels, layer_loops) = find_layer;

}  // namespace ax::cpu
