// Views that add, drop and move axes. MLX's vmap of an expand_dims of several axes is wrong, and
// its squeeze does not check the shapes that shapeless compilation brings.
#pragma once

#include <string>

#include "core/primitive.h"

namespace ax {

// Axes counted back from the end (-1 is the last), ascending. So they stay right when vmap or
// broadcasting adds others in front.
using Axes = std::vector<int>;

// The `count` axes before the last `before`.
Axes last_axes(size_t count, size_t before = 0);

// With new axes of length 1, which are `axes` of the result.
mx::array insert_axes(const mx::array& a, const Axes& axes, mx::Stream stream);

constexpr const char* kKeepsLengthOne = "[mlx_axpby] An axis must keep length 1";

// Without `axes`. If one is ever not of length 1, the error starts with `demand`.
mx::array drop_axes(const mx::array& a, const Axes& axes, mx::Stream stream,
                    std::string demand = kKeepsLengthOne);

// With `axis` first, or a new one if that is -1, and `padding` new axes after it.
mx::array batch_first(const mx::array& a, int axis, int padding, mx::Stream stream);

// Whether one of these has yet to make `a`.
bool is_rearranged(const mx::array& a);

}  // namespace ax
