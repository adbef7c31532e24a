// Merges the states of a reducer (math/reducers.h) across threads, always in the same order. Every
// thread of the SIMD group, or of the threadgroup, must make the call.
#pragma once

#include "runtime/gpu/kernels/interface.h"

namespace ax {
namespace gpu {

// The word of the lane whose number differs from this one's by the bits of `mask`.
AX_FN uint32_t shuffle_word(uint32_t word, int mask) {
  return AX_PER_DIALECT(metal::simd_shuffle_xor(word, uint16_t(mask)),
                        __shfl_xor_sync(0xffffffffu, word, mask), );
}

template <class S>
union StateWords {
  S state;
  uint32_t word[sizeof(S) / 4];
};

// A state that uses only its first words overloads this.
template <class S>
AX_FN int words_in(S) {
  return int(sizeof(S) / 4);
}

template <class S>
AX_FN S shuffle(S state, int mask) {
  StateWords<S> other = {state};
  AX_UNROLL
  for (int i = 0; i < int(sizeof(S) / 4); ++i) {
    if (i < words_in(state)) other.word[i] = shuffle_word(other.word[i], mask);
  }
  return other.state;
}

// A butterfly: merges each aligned run of `span` lanes, a power of two. All of them get the state:
// with the same bits if the order of merge's arguments makes no difference to it.
template <class S>
AX_FN S fold_lanes(S state, int span) {
  AX_NO_UNROLL
  for (int mask = 1; mask < span; mask *= 2) state = merge(state, shuffle(state, mask));
  return state;
}

// Threadgroup memory for a state of each SIMD group. A barrier must pass between two uses of it.
template <class S>
struct FoldScratch {
  uint32_t word[sizeof(S) / 4][kSimdGroups];
};

// Makes the state of each SIMD group's first lane known to all threads.
template <class S>
AX_FN void share_simd_groups(S state, AX_GROUP FoldScratch<S>& scratch, int member) {
  const StateWords<S> words = {state};
  AX_UNROLL
  for (int i = 0; i < int(sizeof(S) / 4); ++i) {
    if (member % kSimdWidth == 0) scratch.word[i][member / kSimdWidth] = words.word[i];
  }
  barrier();
}

template <class S>
AX_FN S state_of_simd_group(AX_GROUP FoldScratch<S>& scratch, int group) {
  StateWords<S> words = {};
  AX_UNROLL
  for (int i = 0; i < int(sizeof(S) / 4); ++i) words.word[i] = scratch.word[i][group];
  return words.state;
}

// Every thread gets the state of them all, with the same bits.
template <class S>
AX_FN S fold_threadgroup(S state, AX_GROUP FoldScratch<S>& scratch, int member) {
  share_simd_groups(fold_lanes(state, kSimdWidth), scratch, member);
  state = state_of_simd_group(scratch, 0);
  AX_NO_UNROLL
  for (int group = 1; group < kSimdGroups; ++group) {
    state = merge(state, state_of_simd_group(scratch, group));
  }
  return state;
}

}  // namespace gpu
}  // namespace ax
