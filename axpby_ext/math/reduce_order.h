// min, max, all and any: the reducers that only compare.
#pragma once

#include "math/reduce_sum.h"

namespace ax {
namespace math {

// NaN if either is. The instruction behind at_least and at_most drops a NaN bound on some targets.
template <bool kGreatest, class V>
AX_FN V extreme_of(V a, V b) {
  const V extreme = kGreatest ? at_least(a, b) : at_most(a, b);
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return extreme;
#else
  return where(is_nan(b), b, extreme);
#endif
}

template <class V, bool kGreatest>
struct Extreme {
  V value;
};

template <class V, bool kGreatest>
AX_FN Extreme<V, kGreatest> start(Extreme<V, kGreatest>) {
  return {V{} + (kGreatest ? -infinity() : infinity())};
}

// The state joins last, so that one step need not wait for the one before.
template <class V, bool kGreatest>
AX_FN Extreme<V, kGreatest> step(Extreme<V, kGreatest> s, Terms<V> x) {
  V extreme = x.at[0];
  AX_UNROLL
  for (int i = 1; i < kStepTerms; ++i) {
    if (i < x.count) extreme = extreme_of<kGreatest>(extreme, x.at[i]);
  }
  return {extreme_of<kGreatest>(s.value, extreme)};
}

template <class V, bool kGreatest>
AX_FN Extreme<V, kGreatest> merge(Extreme<V, kGreatest> a, Extreme<V, kGreatest> b) {
  return {extreme_of<kGreatest>(a.value, b.value)};
}

template <class V, bool kGreatest>
AX_FN Results<V> finish(Extreme<V, kGreatest> s, Reduction, V) {
  return only(s.value);
}

// The greatest key, where flipping some bits of an integer gives a key in the order wanted.
template <class W, bool kGreatest, bool kSigned>
struct IntegerExtreme {
  W key;
};

template <bool kGreatest, bool kSigned, class W>
AX_FN W flip_order(W x) {
  return x ^ ((uint64_t(kSigned) << 63) ^ (kGreatest ? uint64_t(0) : ~uint64_t(0)));
}

template <class W, bool kGreatest, bool kSigned>
AX_FN IntegerExtreme<W, kGreatest, kSigned> start(IntegerExtreme<W, kGreatest, kSigned>) {
  return {W{}};
}

template <class W, bool kGreatest, bool kSigned>
AX_FN auto merge(IntegerExtreme<W, kGreatest, kSigned> a, IntegerExtreme<W, kGreatest, kSigned> b) {
  a.key = a.key < b.key ? b.key : a.key;
  return a;
}

template <class W, bool kGreatest, bool kSigned>
AX_FN auto step(IntegerExtreme<W, kGreatest, kSigned> s, Terms<W> x) {
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    const IntegerExtreme<W, kGreatest, kSigned> term = {flip_order<kGreatest, kSigned>(x.at[i])};
    if (i < x.count) s = merge(s, term);
  }
  return s;
}

template <class W, bool kGreatest, bool kSigned, class V>
AX_FN Results<W> finish(IntegerExtreme<W, kGreatest, kSigned> s, Reduction, V) {
  return only(flip_order<kGreatest, kSigned>(s.key));
}

// Of a float or a 64-bit integer. A GPU thread's float may be a subnormal that it would flush.
template <class V>
AX_FN auto is_false(V x) {
  return x == V{};
}

AX_FN bool is_false(float x) { return equals_zero(x); }

// 1 once a term has had the truth value kSought, which settles `any` (true) or `all` (false).
template <class V, bool kSought>
struct Logical {
  V found;
};

template <class V, bool kSought>
AX_FN Logical<V, kSought> start(Logical<V, kSought>) {
  return {V{}};
}

template <class V, bool kSought>
AX_FN Logical<V, kSought> step(Logical<V, kSought> s, Terms<V> x) {
  AX_UNROLL
  for (int i = 0; i < kStepTerms; ++i) {
    if (i < x.count)
      s.found = (kSought ? !is_false(x.at[i]) : is_false(x.at[i])) ? V{} + 1 : s.found;
  }
  return s;
}

template <class V, bool kSought>
AX_FN Logical<V, kSought> merge(Logical<V, kSought> a, Logical<V, kSought> b) {
  return {a.found != V{} ? a.found : b.found};
}

template <class V, bool kSought, class Divisor>
AX_FN Results<V> finish(Logical<V, kSought> s, Reduction, Divisor) {
  return only(kSought ? s.found : 1 - s.found);
}

// g where x is the extreme, which may be NaN, and 0 elsewhere.
template <class V>
AX_FN V at_ties(V x, V g, V extreme) {
  return where(x == extreme || (is_nan(x) && is_nan(extreme)), g, V{});
}

template <class V>
AX_FN V is_tie(V x, V extreme) {
  return at_ties(x, V{} + 1.0f, extreme);
}

}  // namespace math
}  // namespace ax
