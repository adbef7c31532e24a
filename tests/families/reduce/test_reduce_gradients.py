"""Reductions' derivatives where finite differences cannot judge them."""

import itertools
import math

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import assert_ulps, from_numpy, to_numpy
from subnormals import allowing_for_flushed_inputs

INF, NAN = math.inf, math.nan


def gradient(function, values, dtype=mx.float32):
    return mx.grad(function)(from_numpy(values, dtype))


def others(values, *left_out):
    return math.prod(x for i, x in enumerate(values) if i not in left_out)


@pytest.mark.parametrize("function", [ax.min, ax.max])
def test_ties_share_equally(backend, function):
    assert mx.jvp(function, [mx.array([1.0, 1.0])], [mx.array([10.0, 20.0])])[1][0].item() == 15
    sign = 1 if function is ax.max else -1
    for top in [2, INF, NAN]:
        assert gradient(function, sign * np.array([top, 0, top])).tolist() == [0.5, 0, 0.5]
    many = gradient(function, np.ones(1000), mx.bfloat16)
    assert_ulps(many, np.full(1000, 1e-3), 0.51)


def test_ties_are_judged_before_rounding(backend):
    assert gradient(lambda x: ax.max(x, map=ax.abs), [-3, 3, 1]).tolist() == [-0.5, 0.5, 0]
    assert gradient(lambda x: ax.max(x, dtype=mx.bfloat16), [1, 1.001]).tolist() == [0, 1]
    rounded_alike = gradient(lambda x: ax.min(x, map=ax.exp), [0, 2**-12], mx.bfloat16)
    assert rounded_alike.tolist() == [1, 0]


def test_logsumexp_of_infinite_slices(backend):
    x = mx.array([[-INF, -INF, INF, 0], [-INF, 0, INF, INF]])
    expected = [[0, 0, 0.5, 0], [0, 1, 0.5, 1]]
    assert mx.vjp(lambda a: ax.logsumexp(a, 0), [x], [mx.ones(4)])[1][0].tolist() == expected
    assert mx.jvp(lambda a: ax.logsumexp(a, 0), [x], [mx.ones((2, 4))])[1][0].tolist() == [
        0,
        1,
        1,
        1,
    ]
    masked = x[:, :2]
    second = mx.jvp(mx.grad(lambda a: ax.logsumexp(a, 0).sum()), [masked], [mx.ones((2, 2))])[1][0]
    assert second.tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=["float32", "bfloat16"])
def test_gradients_do_not_start_from_a_rounded_result(backend, dtype):
    noise = np.random.default_rng(0).standard_normal(200)
    allowed = 6 if dtype == mx.float32 else 0.51
    for values in [1e4 + noise, 300 + 3 * noise, 10 * noise + 0.1]:
        x = to_numpy(from_numpy(values, dtype))
        softmax = np.exp(x - np.logaddexp.reduce(x))
        assert_ulps(gradient(ax.logsumexp, x, dtype), softmax, allowed)
        slope = 2 * (x - x.mean()) / x.size
        assert_ulps(gradient(ax.var, x, dtype), slope, allowed, 0.1 * slope.max())


def test_std_of_equal_values_has_gradient_zero(backend):
    assert gradient(ax.std, [3, 3, 3]).tolist() == [0, 0, 0]


def test_mean_of_many_half_values(backend):
    result = gradient(lambda x: 1024 * ax.mean(x), np.ones(70000), mx.float16)
    assert_ulps(result, np.full(70000, 1024 / 70000), 0.51)


@pytest.mark.parametrize(
    "values",
    [
        [2, 0, -3],
        [0, 5, 0],
        [0, 0, 0, 1],
        [INF, 2, -3],
        [INF, 0, 2],
        [NAN, 2, 3],
        [1e30, 1e30, 1e-20],
        [1e-30, 1e-30, 1e-44, 1e38],
        [7],
    ],
    ids=str,
)
def test_gradient_of_prod_is_the_product_of_the_others(backend, values):
    x = to_numpy(from_numpy(values, mx.float32)).tolist()
    ours = gradient(ax.prod, x)
    expected = allowing_for_flushed_inputs(
        to_numpy(ours), lambda v: np.array([others(list(v), i) for i in range(len(v))]), x
    )
    assert_ulps(ours, expected, 2)


@pytest.mark.parametrize(
    "values", [[2, 3, 4, 5, 6], [2, 0, 4, 5, 6], [0, 3, 0, 5, 6], [0, 0, 0, 5, 6]]
)
def test_higher_derivatives_of_prod(backend, values):
    x = from_numpy(values, mx.float32)
    u, v = [1, -2, 3, 5, 7], [2, 1, -1, 4, 3]
    second, third = np.zeros((2, 5))
    for i, j in itertools.permutations(range(5), 2):
        second[i] += u[j] * others(values, i, j)
    for i, j, k in itertools.permutations(range(5), 3):
        third[i] += u[j] * v[k] * others(values, i, j, k)

    def along(function, direction):
        return lambda a: mx.jvp(function, [a], [from_numpy(direction, mx.float32)])[1][0]

    assert_ulps(along(mx.grad(ax.prod), u)(x), second, 0)
    assert_ulps(mx.grad(along(ax.prod, u))(x), second, 0)
    assert_ulps(along(along(mx.grad(ax.prod), u), v)(x), third, 0)


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "var", "std", "logsumexp"])
def test_a_map_has_the_derivatives_of_the_two_calls(backend, name):
    reduce = getattr(ax, name)
    x, t = (
        from_numpy(a, mx.float32) for a in np.random.default_rng(0).uniform(0.2, 2, (2, 3, 4, 5))
    )
    for map in [ax.sin, ax.negative, ax.ceil]:

        def derivatives(f):
            first = mx.grad(lambda y: mx.sin(f(y)).sum())
            return [first(x), mx.jvp(f, [x], [t])[1][0], mx.jvp(first, [x], [t])[1][0]]

        fused = derivatives(lambda a, map=map: reduce(a, (0, 2), map=map))
        apart = derivatives(lambda a, map=map: reduce(map(a), (0, 2)))
        for result, expected in zip(fused, [to_numpy(a) for a in apart], strict=True):
            assert_ulps(result, expected, 8, np.abs(expected).max())


def test_ddof_reaches_the_gradient(backend):
    assert gradient(lambda x: ax.var(x, ddof=1), [1, 2, 6]).tolist() == [-2, -1, 3]
    assert gradient(lambda x: ax.moments(x, ddof=2)[0], [1, 2, 6, 7]).tolist() == [0.25] * 4
    assert gradient(lambda x: ax.moments(x, ddof=1)[0], [5]).tolist() == [1]


def test_empty_slices_have_empty_gradients(backend):
    for function in [ax.sum, ax.mean, ax.prod, ax.var, ax.logsumexp]:
        first = mx.grad(lambda a, function=function: function(a, 0).sum())
        x = mx.zeros((0, 3))
        assert first(x).tolist() == mx.jvp(first, [x], [x])[1][0].tolist() == []


def test_whole_results_and_whole_inputs_stop_gradients(backend):
    def loss(x):
        order = ax.sum(mx.argsort(x), dtype=mx.float32) + ax.sum(x, map=ax.logical_not)
        return ax.vecdot(x, mx.argsort(x)) + order + mx.where(ax.any(x), x, 0).sum()

    assert gradient(loss, [5, 1, 3]).tolist() == [2, 3, 1]
    assert mx.jvp(loss, [mx.array([5.0, 1.0, 3.0])], [mx.ones(3)])[1][0].item() == 6


def test_a_real_operand_of_a_complex_vecdot(backend):
    z = mx.array([[1 + 2j, 3 - 1j], [2j, 1]])
    assert gradient(lambda x: mx.imag(ax.vecdot(x, z)).sum(), [1, 1]).tolist() == [4, -1]
    assert gradient(lambda x: mx.imag(ax.vecdot(z, x)).sum(), [1, 1]).tolist() == [-4, 1]


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "min", "max", "var", "std"])
@pytest.mark.parametrize("map", [None, ax.exp])
def test_one_term_for_each_result(backend, name, map):
    """Shapeless compilation must not take the shortcut, so it gives the reducer's answer."""

    def reduce(x):
        return getattr(ax, name)(x, 0, map=map)

    def with_gradient(x):
        return reduce(x), mx.grad(lambda a: reduce(a)[:3].sum())(x)[:, :3]

    any_shape = mx.compile(reduce, shapeless=True)
    row = mx.array([[1.5, -2, 0, INF, -INF, NAN]])
    result, slope = with_gradient(row)
    assert_ulps(result, to_numpy(any_shape(row)), 0)
    expected = np.exp(to_numpy(row[:, :3])) if map else np.ones((1, 3))
    assert_ulps(slope, expected * (name not in ("var", "std")), 2)
    rows = mx.arange(18.0).reshape(3, 6) / 8
    assert_ulps(any_shape(rows), to_numpy(reduce(rows)), 0)


@pytest.mark.parametrize("argnum", [0, 1])
def test_the_gradient_of_vecdot_follows_changing_shapes(backend, argnum):
    def slope(a, b):
        return mx.grad(lambda *both: ax.vecdot(*both).sum(), argnum)(a, b)

    any_shape = mx.compile(slope, shapeless=True)
    for rows in (2, 5):
        a, b = mx.random.normal((2, rows, 3))
        assert_ulps(any_shape(a, b), to_numpy([b, a][argnum]), 0)
