// A function of corresponding leaves. Those for which it is the same program share launches.
#pragma once

#include "core/decomposition.h"

namespace ax {

// Each tree is the list of its leaves.
using Trees = std::vector<Arrays>;

// `function` takes a leaf of each tree, and is fused. There is a tree for each of its results, or
// none if there are no leaves.
Trees fuse_leaves(const char* op, const Decomposition& function, const Trees& trees,
                  mx::Stream stream);

// The same for a function that is one elementwise op of ours, with the leaves for its first
// operands, and that looks at nothing but their dtypes.
Arrays apply_to_leaves(const std::function<mx::array(const Arrays&)>& function, const Trees& trees);

// Each leaf times a real factor. Integers give float32.
Arrays scale_leaves(const Arrays& leaves, const mx::array& factor, mx::Stream stream);

}  // namespace ax
