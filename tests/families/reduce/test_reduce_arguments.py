"""What reductions take: axes, `map=`, `dtype=`, `ddof`, and what they refuse."""

import itertools
import math

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import assert_ulps, from_numpy, to_numpy
from families.reduce.terms import NAMES, random

#: The functions that `map=` takes.
MAPS = """abs arccos arccosh arcsin arcsinh arctan arctanh ceil conj conjugate cos cosh erf erfinv
exp expm1 floor log log10 log1p log2 logical_not negative round rsqrt sigmoid sign sin sinh sqrt
square tan tanh""".split()  # noqa: SIM905


@pytest.mark.parametrize("map", MAPS)
def test_every_map(backend, map):
    function = getattr(ax, map)
    x = from_numpy(np.abs(random(37, 12)) % 0.9 + (1.05 if map == "arccosh" else 0.05), mx.float32)
    # Maps and reducers meet only through the terms, so each map takes two reducers in turn.
    first = MAPS.index(map) % len(NAMES)
    for name, a in [("sum", x), (NAMES[first], x), (NAMES[first - 5], (x + 1).astype(mx.int16))]:
        reduce = getattr(ax, name)
        result, apart = reduce(a, 0, map=function), reduce(function(a), 0)
        assert result.dtype == apart.dtype
        assert_ulps(result, to_numpy(apart), 4)


@pytest.mark.parametrize("name", NAMES)
def test_complex_input(backend, name):
    z = from_numpy(random(5, 3) + 1j * random(5, 3)[::-1], mx.complex64)
    ours, theirs = getattr(ax, name), getattr(mx, name)
    # MLX's GPU ops compile at first use, which takes seconds each.
    with mx.stream(mx.cpu if name not in ("sum", "mean") else mx.default_device()):
        for map in [None, "abs", "exp", "square", "logical_not"]:
            result = ours(z, 0, map=map and getattr(ax, map))
            with mx.stream(mx.cpu):
                expected = theirs(getattr(mx, map)(z) if map else z, 0)
            assert result.dtype == expected.dtype
            np.testing.assert_allclose(to_numpy(result), to_numpy(expected), rtol=1e-5, atol=1e-6)


def test_moments_of_complex_input():
    mean, var = ax.moments(mx.array([1 + 1j, 3 - 1j]))
    assert (mean.item(), var.item()) == (2, 2)


def test_float64_results():
    x = mx.array([1.0, 2.0**-40])
    assert ax.sum(x, dtype=mx.float64).item() == 1 + 2.0**-40
    assert ax.sum(x.astype(mx.float64), dtype=mx.bfloat16).dtype == mx.bfloat16
    huge = from_numpy([1e300, 1e300, 1e-300, 5e-324], mx.float64)
    assert_ulps(ax.prod(huge), 1e300 * 5e-324, 2)
    assert ax.logsumexp(huge).item() == 1e300


@pytest.mark.parametrize("name", NAMES)
def test_shapes_and_dtypes_are_mlxs(name):
    ours, theirs = getattr(ax, name), getattr(mx, name)
    for dtype in [mx.bool_, mx.uint8, mx.int16, mx.int64, mx.bfloat16]:
        x = mx.ones((2, 1, 3), dtype)
        for axis, keepdims in itertools.product([None, 1, -1, (), [2, 0], range(3)], [False, True]):
            result, expected = ours(x, axis, keepdims), theirs(x, axis=axis, keepdims=keepdims)
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            assert_ulps(result, to_numpy(expected), 1)
    assert ours(x, np.int64(0)).shape == ours(x, np.array([0])).shape == (1, 3)


def test_ddof_and_correction(backend):
    x = mx.array([1.0, 2.0, 6.0])
    for options in [
        {"ddof": 1},
        {"ddof": -1},
        {"ddof": 3},
        {"ddof": 9},
        {"ddof": 2, "correction": 1},
    ]:
        divisor = 3 - options.get("correction", options["ddof"])
        expected = 14 / divisor if divisor > 0 else math.inf
        assert_ulps(ax.var(x, **options), expected, 1)
        assert_ulps(ax.std(x, **options), math.sqrt(expected), 1)
    assert [a.tolist() for a in ax.moments(x, 0, True, 1)] == [[3], [7]]


def test_vecdot_over_several_axes_and_mixed_types(backend):
    a, b = from_numpy(random(6, 5, 8), mx.bfloat16), mx.array(random(5, 1))
    terms = to_numpy(a) * to_numpy(b)
    for axis in [(0, 2), (1, 2), None, 0]:
        result = ax.vecdot(a, b, axis, keepdims=True)
        assert result.dtype == mx.float32
        assert_ulps(
            result, terms.sum(axis, keepdims=True), 4, np.abs(terms).sum(axis, keepdims=True)
        )
    assert ax.vecdot(a, a, dtype=mx.float32).dtype == mx.float32
    assert ax.vecdot(mx.array([1, 2]), 0.5).item() == 1.5
    assert ax.vecdot(mx.array([1j]), mx.array([2])).item() == -2j


@pytest.mark.parametrize("name", [*NAMES, "moments", "vecdot"])
def test_bad_axes(name):
    def call(x, *arguments, **options):
        return getattr(ax, name)(*[x] * (1 + (name == "vecdot")), *arguments, **options)

    x = mx.zeros((2, 3))
    for axis in [2, -3, (0, 5), 2**40]:
        with pytest.raises(IndexError, match=rf"^\[{name}\] axis .* 2 dimensions. .* from -2 to 1"):
            call(x, axis)
    with pytest.raises(IndexError, match="with 0 dimensions"):
        call(mx.array(1.0), 0)
    with pytest.raises(ValueError, match=rf"^\[{name}\] axis names axis 1 more than once"):
        call(x, (1, -1))
    for axis in [1.0, "0", (0, None), {0}]:
        with pytest.raises(TypeError, match=rf"^\[{name}\] axis must be an integer"):
            call(x, axis)
    with pytest.raises(TypeError, match=rf"^\[{name}\] keepdims must be True or False"):
        call(x, 0, keepdims="yes")


def test_bad_options():
    x = mx.zeros(3)
    with pytest.raises(TypeError, match=r"^\[sum\] map must be a function, got str"):
        ax.sum(x, map="abs")
    with pytest.raises(ValueError, match=r"^\[max\] map is negative, but a is bool"):
        ax.max(x > 0, map=ax.negative)
    for dtype in [mx.int32, mx.complex64]:
        with pytest.raises(TypeError, match=r"^\[mean\] dtype must be a float type, got"):
            ax.mean(x, dtype=dtype)
    with pytest.raises(TypeError, match=r"^\[sum\] dtype must be complex64"):
        ax.sum(x + 1j, dtype=mx.float32)
    with pytest.raises(TypeError, match=r"^\[var\] correction must be an integer"):
        ax.var(x, correction=0.5)
    with pytest.raises(TypeError):
        ax.all(x, dtype=mx.float32)
    with pytest.raises(ValueError, match=r"^\[vecdot\] a of shape \(3,\) and b of shape \(2,\)"):
        ax.vecdot(x, x[:2])
