"""Holds a matmul and its gradients to float64."""

import mlx.core as mx
import numpy as np

from arrays import HALVES, assert_ulps, from_numpy, to_numpy

#: Of the sum of the terms' sizes. Each addition may cost half an ULP, and the errors of equal terms
#: do not cancel. Longer sums than this allows for are made in blocks.
FLOAT_ULPS = 32


def draw(shape, dtype, seed=0):
    return from_numpy(np.random.default_rng([seed, *shape]).uniform(-1, 1, shape), dtype)


def sum_to(values, shape):
    values = values.sum(tuple(range(values.ndim - len(shape))))
    return values.sum(tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


def assert_product(result, left, right, shape=None, rounded=0):
    """`rounded` is how often the operands were rounded to the result's type on the way.

    With none, a half result is the float32 one rounded once. That is far less than an ULP of the
    terms, so a sum made in the half type fails.
    """
    exact, terms = left @ right, np.abs(left) @ np.abs(right)
    if shape is not None:
        exact, terms = sum_to(exact, shape), sum_to(terms, shape)
    if result.dtype not in HALVES:
        return assert_ulps(result, exact, FLOAT_ULPS, terms)
    # Below this, float32's error is more than 0.02 ULPs of the half type.
    floor = terms * (1 if rounded else 50 * FLOAT_ULPS * 2.0**-23 / mx.finfo(result.dtype).eps)
    assert_ulps(result, exact, 0.52 + rounded, floor)


def check_both_passes(multiply, a, b):
    """For operands with two axes or more."""
    g = draw(multiply(a, b).shape, mx.result_type(a, b), 2)
    (result,), (of_a, of_b) = mx.vjp(multiply, [a, b], [g])
    assert [each.dtype for each in (result, of_a, of_b)] == [g.dtype, a.dtype, b.dtype]
    a, b, g = map(to_numpy, (a, b, g))
    assert_product(result, a, b)
    assert_product(of_a, g, b.swapaxes(-1, -2), a.shape)
    assert_product(of_b, a.swapaxes(-1, -2), g, b.shape)
