// Functions of one array.
#pragma once

#include "families/map/primitive.h"

namespace ax {

// `map` is an op of math/op_table.h, or abs, ceil, conj, floor, logical_not, negative, round, sign
// or square.
mx::array unary(Map map, const mx::array& a, mx::Stream stream);

// The dtype that `unary` gives. Throws for input that the op refuses.
mx::Dtype unary_dtype(Map map, mx::Dtype input);

bool has_kernel(Map map, Type domain);

// g times the derivative at x, or for complex x times its conjugate, of type `dtype`. It is
// differentiable in x and g.
mx::array unary_grad(Map map, const mx::array& x, const mx::array& g, mx::Dtype dtype,
                     mx::Stream stream);

mx::array round(const mx::array& a, int64_t decimals, mx::Stream stream);

mx::array powf(const mx::array& x, double exponent, mx::Stream stream);

mx::array elu(const mx::array& x, double alpha, mx::Stream stream);

}  // namespace ax
