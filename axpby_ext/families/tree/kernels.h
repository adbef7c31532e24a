// The entry points of the tree kernels. A dialect header must come first.
#pragma once

#include "families/tree/kernels_leaves.h"

using namespace ax::gpu;

// kMapLeaves buffers, in these slots.
#define AX_LEAVES(KIND, x, s0, s1, s2, s3, s4, s5, s6, s7, s8)                                    \
  KIND(x##0, s0), KIND(x##1, s1), KIND(x##2, s2), KIND(x##3, s3), KIND(x##4, s4), KIND(x##5, s5), \
      KIND(x##6, s6), KIND(x##7, s7), KIND(x##8, s8)
#define AX_LEAF_NAMES(x) x##0, x##1, x##2, x##3, x##4, x##5, x##6, x##7, x##8

AX_KERNEL tree_map(AX_FOUR_BUFFERS(AX_INPUT, 0, 1, 2, 3), AX_FOUR_BUFFERS(AX_INPUT, 4, 5, 6, 7),
                   AX_FOUR_BUFFERS(AX_INPUT, 8, 9, 10, 11),
                   AX_FOUR_BUFFERS(AX_INPUT, 12, 13, 14, 15),
                   AX_FOUR_BUFFERS(AX_INPUT, 16, 17, 18, 19),
                   AX_FOUR_BUFFERS(AX_OUTPUT, 20, 21, 22, 23),
                   AX_FOUR_BUFFERS(AX_OUTPUT, 24, 25, 26, 27), AX_OUTPUT(b28, 28),
                   AX_OUTPUT(b29, 29), AX_PARAMS(TreeMapParams, 30)) {
  const TreeBuffers all = {
      {b0, b1, b2, b3, b4, b5, b6, b7, b8, b9, b10, b11, b12, b13, b14, b15, b16, b17, b18, b19},
      {b20, b21, b22, b23, b24, b25, b26, b27, b28, b29}};
  map_leaf(all, params, AX_POSITION);
}

AX_KERNEL tree_squares(AX_LEAVES(AX_INPUT, a, 0, 1, 2, 3, 4, 5, 6, 7, 8),
                       AX_LEAVES(AX_INPUT, b, 9, 10, 11, 12, 13, 14, 15, 16, 17),
                       AX_LEAVES(AX_INPUT, c, 18, 19, 20, 21, 22, 23, 24, 25, 26),
                       AX_OUTPUT(partials, 27), AX_PARAMS(TreeSquaresParams, 28)) {
  AX_SHARED FoldScratch<ax::math::KahanSum<float>> scratch;
  const int leaf = leaf_of<kSquaresLeaves>(params.first_group, AX_POSITION.group);
  const Input values = choose(leaf, AX_LEAF_NAMES(a), AX_LEAF_NAMES(b), AX_LEAF_NAMES(c));
  sum_squares(values, leaf, partials, params, scratch, AX_POSITION);
}
