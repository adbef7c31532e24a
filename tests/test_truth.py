"""A subnormal is not 0 to the ops that ask, even on a GPU whose arithmetic takes it for 0."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, assert_ulps, name_of, to_numpy

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=name_of)


def around_zero(dtype):
    """Both zeros, and the least and the greatest subnormal of each sign, five times over."""
    word = np.uint32 if dtype == mx.float32 else np.uint16
    greatest = round(1 / float(mx.finfo(dtype).eps)) - 1
    sizes = np.array([0, 1, greatest] * 5, word)
    return mx.array(np.concatenate([sizes, sizes | word(1 << 8 * dtype.size - 1)])).view(dtype)


@each_float
def test_sign_and_logical_not(backend, dtype):
    x = around_zero(dtype)
    assert_ulps(ax.sign(x), np.sign(to_numpy(x)), 0)
    assert_ulps(ax.logical_not(x), to_numpy(x) == 0, 0)
    assert_ulps(mx.grad(lambda a: ax.abs(a).sum())(x), np.sign(to_numpy(x)), 0)


@each_float
@pytest.mark.parametrize("mapped", [None, "abs", "negative", "sign", "logical_not"])
def test_any_and_all(backend, dtype, mapped):
    x = mx.contiguous(mx.broadcast_to(around_zero(dtype), (9, 30)))
    truths = (to_numpy(x) != 0) ^ (mapped == "logical_not")
    for name in ("any", "all"):
        for a, axis in [(x, 0), (mx.contiguous(x.T), 1)]:
            result = getattr(ax, name)(a, axis, map=mapped and getattr(ax, mapped))
            assert_ulps(result, truths[0], 0)


def test_either_part_of_a_complex_number(backend):
    z = around_zero(mx.float32)[mx.array([0, 0, 0, 1, 2, 0, 15, 0])].view(mx.complex64)
    assert ax.logical_not(z).tolist() == [True, False, False, True]
