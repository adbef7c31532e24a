// Functions of one array.
#pragma once

#include "families/arithmetic/elementwise.h"

namespace ax {

// `map` is an op of math/op_table.h, or abs, ceil, conj, floor, logical_not, negative, round, sign
// or square.
mx::array unary(Map map, const mx::array& a, mx::Stream stream);

// The dtype that `unary` gives. Throws for input that the op refuses.
mx::Dtype unary_dtype(Map map, mx::Dtype input);

bool has_kernel(Map map, Type domain);

enum class Mode { forward, reverse };

// The jvp or the vjp of `map` at x, of type `dtype`. `t` is the tangent or the cotangent.
mx::array chain_rule(Map map, Mode mode, const mx::array& x, const mx::array& t, mx::Dtype dtype,
                     mx::Stream stream);

mx::array round(const mx::array& a, int64_t decimals, mx::Stream stream);

mx::array powf(const mx::array& x, double exponent, mx::Stream stream);

mx::array elu(const mx::array& x, double alpha, mx::Stream stream);

// To bfloat16 or float16. The words of the key have no axes, and are read as float32.
mx::array round_stochastically(const mx::array& x, const mx::array& first, const mx::array& second,
                               mx::Dtype dtype, mx::Stream stream);

}  // namespace ax
