"""What a fused function computes, and its derivatives."""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import HALVES, assert_identical, assert_ulps, from_numpy, name_of, to_numpy
from memory import peak_bytes_of
from mlx_axpby._families._case import leaves
from mlx_axpby._families.map.unary import SMOOTH
from views import VIEWS


def uniform(*shape, low=-3, high=3, dtype=mx.float32, seed=0):
    return from_numpy(np.random.default_rng(seed).uniform(low, high, shape), dtype)


def assert_close(results, expected, rtol=2e-5):
    for ours, plain in zip(leaves(results), leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (plain.shape, plain.dtype)
        np.testing.assert_allclose(to_numpy(ours) * 1, to_numpy(plain) * 1, rtol, rtol / 4)


def with_gradients(function, *inputs):
    def total(*x):
        return sum(mx.sin(a.astype(mx.float32)).sum() for a in leaves(function(*x)))

    return function(*inputs), mx.grad(total, tuple(range(len(inputs))))(*inputs)


def assert_as_written(function, *inputs):
    assert_close(with_gradients(ax.fuse(function), *inputs), with_gradients(function, *inputs))


@pytest.mark.parametrize("name", [*SMOOTH, "abs", "ceil", "floor", "negative", "round", "sign"])
def test_a_function_of_mlx_has_the_bits_of_ours(backend, name):
    x, g = uniform(40), uniform(40, seed=1)
    expected = mx.vjp(getattr(ax, name), [x], [g])
    for library in (mx, ax) if hasattr(mx, name) else (ax,):
        found = mx.vjp(ax.fuse(getattr(library, name)), [x], [g])
        for a, b in zip(leaves(found), leaves(expected), strict=True):
            assert_identical(a, b)


ACTIVATIONS = [
    "celu",
    "elu",
    "gelu",
    "gelu_approx",
    "gelu_fast_approx",
    "hard_shrink",
    "hard_tanh",
    "hardswish",
    "leaky_relu",
    "log_sigmoid",
    "mish",
    "relu",
    "relu2",
    "relu6",
    "selu",
    "silu",
    "softplus",
    "softshrink",
    "softsign",
    "step",
]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_activations_of_nn(backend, name, request):
    def function(x):
        return getattr(nn, name)(x) * x

    ours = with_gradients(ax.fuse(function), uniform(5, 9))
    mx.eval(ours)
    request.getfixturevalue("uncompiled")
    assert_close(ours, with_gradients(function, uniform(5, 9)))


FUNCTIONS = {
    "operators": lambda a, b: -(a + b) * (a - 2) / (4 + b * b),
    "powers": lambda a, b: a**2 + b**3 + mx.abs(a) ** b + 2**b + mx.abs(b) ** 0.7,
    "remainders": lambda a, b: a % 0.75 + mx.stop_gradient(a // b),
    "comparisons": lambda a, b: [
        mx.stop_gradient(c) for c in (a < b, a <= b, a > b, a >= b, a == b, a != b)
    ],
    "logic": lambda a, b: mx.where(((a > 0) & (b > 0)) | ~(a < b) ^ mx.isnan(a), a, 2 * b),
    "bounds": lambda a, b: mx.clip(a, -1, 1) + mx.maximum(a, b) * mx.minimum(a, 0),
    "angles": lambda a, b: mx.arctan2(a, b) + mx.degrees(a) / 90 + mx.logaddexp(a, b),
    "ours": lambda a, b: ax.axpby(ax.elu(a, 0.5), ax.affine(b, 2, 1), 0.25, -1) + ax.swiglu(a, b),
    "constants": lambda a, b: (mx.zeros_like(a), mx.ones_like(b) * 3, a, mx.full((2,), 1.5)),
    "new axes": lambda a, b: mx.tanh(a)[..., None] * b,
    "a dict": lambda a, b: {"sum": a + b, "more": [a * b, a - b, a / 3, mx.exp(a), mx.sin(b)]},
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_ordinary_code(backend, name):
    assert_as_written(FUNCTIONS[name], uniform(4, 9), uniform(9, seed=1))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "logsumexp", "var"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_it_may_end_in_a_reduction(backend, name, axis):
    a, b = uniform(33, 9), uniform(9, seed=1)
    for library in (mx, ax):
        assert_as_written(lambda a, b, m=library: getattr(m, name)(mx.tanh(a) * b / 8, axis), a, b)


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "logsumexp", "std", "any"])
def test_map_takes_any_function(backend, name):
    def function(x):
        return x > 2.9 if name == "any" else mx.cos(x / 4) + 0.1

    x, reduce = uniform(37, 12), getattr(ax, name)
    assert_close(
        with_gradients(lambda a: reduce(a, 0, map=function), x),
        with_gradients(lambda a: reduce(function(a), 0), x),
    )


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_half_types_are_rounded_once_and_numbers_never(backend, dtype):
    x = uniform(500, dtype=dtype)
    values, tenth = to_numpy(x), float(np.float32(0.1))
    assert_ulps(ax.fuse(lambda a: (a + 300) * 0.1 * 0.1)(x), (values + 300) * tenth**2, 0.51)
    assert_ulps(ax.fuse(lambda a: a * 1e6 / 1e6)(x), values, 0)
    assert_ulps(
        ax.fuse(lambda a: mx.square(a + 999).mean() / 1e5)(x),
        ((values + 999) ** 2).mean() / 1e5,
        0.51,
    )


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_an_astype_rounds(backend, dtype):
    x = mx.concatenate(
        [uniform(500) * 2.0 ** mx.arange(-25, 25, 0.1), mx.array([65519.9, 65520, -0.0])]
    )
    assert_identical(
        ax.fuse(lambda a: a.astype(dtype).astype(mx.float32))(x), x.astype(dtype).astype(mx.float32)
    )


def test_integers_are_exact_and_take_no_gradient(backend):
    n, x = mx.array([2**24 + 1, -7, 2**31 - 2]), uniform(3)
    assert_identical(ax.fuse(lambda n: (n + 1) // 2)(n), (n + 1) // 2)
    assert ax.fuse(lambda n: n == 2**24)(n).tolist() == [False] * 3
    assert_close(mx.grad(ax.fuse(lambda x: (x * n).sum()))(x), n.astype(mx.float32))
    assert_close(mx.grad(ax.fuse(lambda x: (x * x.astype(mx.int32)).sum()))(x), mx.trunc(x))


BRANCHES = {
    "where": lambda x: mx.where(x > 0, mx.sqrt(x) * mx.log(x + 1), 2 * x),
    "nested": lambda x: mx.where(x <= 0, 2 * x, mx.where(x > 9, mx.log(x - 9), mx.sqrt(x))),
    "maximum": lambda x: mx.minimum(1 / x**2, 5) + 2 * x,
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_that_is_not_taken_leaks_no_nan(backend, name):
    x, fused = mx.array([0.0, -1 / 8 if name == "maximum" else -1]), ax.fuse(BRANCHES[name])
    gradient = mx.grad(lambda a: fused(a).sum())
    assert gradient(x).tolist() == [2, 2]
    assert mx.jvp(fused, [x], [mx.ones(2)])[1][0].tolist() == [2, 2]
    assert mx.grad(lambda a: gradient(a).sum())(x).tolist() == [0, 0]


def test_what_it_captures_is_read_at_each_call(backend):
    x, captured = uniform(7), {"number": 2.0, "array": uniform(7, seed=1)}
    fused = ax.fuse(lambda a: a * captured["number"] + captured["array"])
    for number, array in [(0.3, uniform(7, seed=2)), (-1, mx.sort(uniform(7, 7) @ x)), (0, x)]:
        captured.update(number=number, array=array)
        assert_close(fused(x), x * number + array)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=name_of)
def test_what_it_captures_gets_gradients(backend, dtype):
    def loss(wrap, x, w, m):
        lazy = mx.exp(w @ m)
        return wrap(lambda a: (mx.tanh(a * w) * lazy * mx.sin(w)).astype(mx.float32))(x).sum()

    inputs = [uniform(*shape, low=0, high=0.5, dtype=dtype) for shape in [(6, 4), (4,), (4, 4)]]
    ours, plain = (mx.grad(loss, (1, 2, 3))(wrap, *inputs) for wrap in (ax.fuse, lambda f: f))
    assert_close(ours, plain, 2e-5 if dtype == mx.float32 else 3e-2)


def test_arrays_in_containers_and_keywords(backend):
    def function(pair, power, *, shift):
        return pair[0] * pair[1]["b"] ** power + shift

    a, b = uniform(5), uniform(5, seed=1)
    assert_close(ax.fuse(function)([a, {"b": b}], 2, shift=a), function([a, {"b": b}], 2, shift=a))


def test_the_gradient_of_a_broadcast_input_is_summed_in_float32(backend):
    x, w = mx.ones((5000, 3), mx.bfloat16), mx.ones(3, mx.bfloat16)
    (gradient,) = mx.vjp(lambda w: ax.fuse(lambda a, b: a * b / 5)(x, w), [w], [x])[1]
    assert gradient.tolist() == [1000] * 3


def test_more_layouts_and_inputs_than_a_kernel_takes(backend):
    views = [*VIEWS.values()] * 2
    inputs = [view(uniform(24, 3, 20, seed=i)) for i, view in enumerate(views)]
    assert_as_written(lambda *x: sum(a / (i + 4) for i, a in enumerate(x)), *inputs)
    assert_as_written(lambda *x: sum(x).mean(0), *inputs[:7])


@pytest.mark.large
@pytest.mark.parametrize("transform", [mx.compile, lambda f: f], ids=["compiled", "plain"])
def test_nothing_of_full_size_is_held(backend, transform):
    x, w = uniform(512, 512), uniform(512)
    loss = ax.fuse(lambda w, x: nn.softplus(mx.tanh(x) * w).sum())
    step = transform(mx.value_and_grad(loss))
    mx.eval(step(w, x))
    assert peak_bytes_of(lambda: step(w, x)) < x.nbytes / 4
    assert peak_bytes_of(lambda: ax.mean(x, 0, map=lambda a: mx.exp(-a * a))) < x.nbytes / 4


def test_the_gated_activations_far_from_0(backend):
    gate = mx.array([-3e38, -1e20, -200, 200, 1e20, 3e38])
    for function in (ax.swiglu, ax.geglu):
        (result,), (slope, _) = mx.vjp(function, [gate, mx.ones(6)], [mx.ones(6)])
        assert result.tolist() == mx.maximum(gate, 0).tolist()
        assert slope.tolist() == [0, 0, 0, 1, 1, 1]
