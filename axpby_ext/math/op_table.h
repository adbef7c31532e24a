// The unary ops that give floats. One row makes an op's kernels, its derivatives, its binding and
// its docstring from math::name and math::name_grad.
//
// ROW(X, name, second derivative, summary). In a second derivative, x is the input, f(op) is op(x)
// and d(op, g) is op_grad(x, g). Chained, those keep intermediates from overflowing.
#pragma once

// clang-format off

// Complex input is passed to MLX's op of the same name.
#define AX_REAL_OPS(ROW, X)                                                                     \
  ROW(X, arccos, d(arccos, d(arcsin, d(arcsin, x))), "Inverse cosine.")                         \
  ROW(X, arccosh, d(arccosh, d(arccosh, d(arccosh, -x))), "Inverse hyperbolic cosine.")         \
  ROW(X, arcsin, d(arcsin, d(arcsin, d(arcsin, x))), "Inverse sine.")                           \
  ROW(X, arcsinh, d(arcsinh, d(arcsinh, d(arcsinh, -x))), "Inverse hyperbolic sine.")           \
  ROW(X, arctan, d(arctan, -2 * d(arctan, x)), "Inverse tangent.")                              \
  ROW(X, arctanh, d(arctanh, d(arctanh, 2 * x)), "Inverse hyperbolic tangent.")                 \
  ROW(X, erf, -2 * d(erf, x), "The error function.")                                            \
  ROW(X, erfinv, d(erfinv, d(erfinv, 2 * f(erfinv))), "Inverse of the error function.")         \
  ROW(X, expm1, f(exp), "``exp(a) - 1``, accurate near 0.")                                     \
  ROW(X, log, d(log, d(log, -1)), "Natural logarithm.")                                         \
  ROW(X, log2, d(log, d(log2, -1)), "Logarithm to base 2.")                                     \
  ROW(X, log10, d(log, d(log10, -1)), "Logarithm to base 10.")                                  \
  ROW(X, log1p, d(log1p, d(log1p, -1)), "``log(1 + a)``, accurate near 0.")                     \
  ROW(X, rsqrt, d(log, d(rsqrt, -1.5)), "``1 / sqrt(a)``.")                                     \
  ROW(X, sigmoid, d(sigmoid, -f(tanh, 0.5 * x)), "``1 / (1 + exp(-a))``.")                      \
  ROW(X, sqrt, d(log, d(sqrt, -0.5)), "Square root.")

// These have complex kernels too.
#define AX_COMPLEX_OPS(ROW, X)                                   \
  ROW(X, cos, -f(cos), "Cosine.")                                \
  ROW(X, cosh, f(cosh), "Hyperbolic cosine.")                    \
  ROW(X, exp, f(exp), "The exponential function.")               \
  ROW(X, sin, -f(sin), "Sine.")                                  \
  ROW(X, sinh, f(sinh), "Hyperbolic sine.")                      \
  ROW(X, tan, d(tan, 2 * f(tan)), "Tangent.")                    \
  ROW(X, tanh, d(tanh, -2 * f(tanh)), "Hyperbolic tangent.")

// clang-format on
