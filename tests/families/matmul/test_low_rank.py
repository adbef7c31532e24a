"""CUDA's kernels for `ax.lora`. tests/lm/test_lora_op.py has what holds on every back end."""

import itertools

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, assert_identical, name_of, to_numpy
from families.loss.heads import primitives
from families.matmul.products import draw
from mlx_axpby import _ext
from views import VIEWS

SCALE = 2.7


@pytest.fixture(autouse=True)
def only_with_the_kernels(backend):
    if _ext._low_rank_update(*[mx.ones((8, 8))] * 4, 1) is None:
        pytest.skip("it is two matmuls here")


def sample(rows=(2, 5), widths=(24, 8, 40), dtype=mx.float32, adapters=mx.float32):
    inputs, rank, outputs = widths
    x, base = (draw((*rows, n), dtype) for n in (inputs, outputs))
    return [x, base, draw((inputs, rank), adapters), draw((rank, outputs), adapters)]


def ours(x, base, a, b):
    return ax.lora(x, base, a, b, SCALE)


def formula(x, base, a, b):
    return base + SCALE * (x @ a @ b)


def assert_rounded_once(found, exact):
    """Beside that rounding there are float32 sums, whose terms may cancel."""
    for got, want in zip(found, exact, strict=True):
        half_an_ulp = mx.finfo(got.dtype).eps / 2
        np.testing.assert_allclose(to_numpy(got), want, half_an_ulp, 2e-6 * abs(want).max())


def check_both_passes(inputs):
    x, base, a, b = map(to_numpy, inputs)
    results, gradients = mx.vjp(ours, inputs, [inputs[1]])
    assert {"LowRankUpdate", "LowRankGradient"} <= {*primitives(*results, *gradients)}
    assert [each.dtype for each in results + gradients] == [t.dtype for t in (inputs[1], *inputs)]
    rows, g = x.reshape(-1, len(a)), base.reshape(-1, b.shape[1])
    exact = [base @ b.T @ a.T * SCALE, base, rows.T @ g @ b.T * SCALE, a.T @ rows.T @ g * SCALE]
    assert_rounded_once(results + gradients, [formula(x, base, a, b), *exact])


@pytest.mark.parametrize(
    ("rows", "widths"),
    [
        ((1,), (8, 8, 8)),
        ((3,), (40, 32, 8)),
        ((7,), (1032, 8, 24)),
        ((3, 3), (16, 16, 1016)),
        ((129,), (24, 8, 2056)),
        ((511,), (48, 24, 16)),
        ((5, 103), (40, 8, 40)),
    ],
)
def test_sizes_around_the_tiles(rows, widths):
    check_both_passes(sample(rows, widths, mx.bfloat16))


@pytest.mark.parametrize(
    ("dtype", "adapters"), list(itertools.product(FLOATS, FLOATS)), ids=name_of
)
def test_types(dtype, adapters):
    check_both_passes(sample(dtype=dtype, adapters=adapters))


@pytest.mark.parametrize("view", VIEWS)
def test_views(view):
    check_both_passes(list(map(VIEWS[view], sample(dtype=mx.bfloat16))))


def test_the_gradients_of_any_inputs():
    inputs = sample()
    every = mx.grad(lambda *a: ours(*a).sum(), (0, 1, 2, 3))(*inputs)
    for argnums in [(0, 2), (2, 3), (1, 3), (0, 1)]:
        some = mx.grad(lambda *a: ours(*a).sum(), argnums)(*inputs)
        for i, gradient in zip(argnums, some, strict=True):
            assert_identical(gradient, every[i])


def with_gradients(function):
    def call(*inputs):
        results, gradients = mx.vjp(function, inputs, [inputs[1] * inputs[1]])
        return [*results, *gradients]

    return call


TRANSFORMS = {
    "jvp": lambda f, inputs: mx.jvp(f, inputs, [a * a for a in inputs])[1],
    "vjp": lambda f, inputs: mx.vjp(f, inputs, [inputs[1], *inputs])[1],
    "vmap": lambda f, inputs: mx.vmap(f, 1)(*(mx.stack([a, a * a], 1) for a in inputs)),
    "vmap of x": lambda f, inputs: mx.vmap(lambda x: f(x, *inputs[1:]))(inputs[0][None] * 2),
    "vmap of b": lambda f, inputs: mx.vmap(lambda b: f(*inputs[:3], b))(mx.stack([inputs[3]] * 3)),
    "compile": lambda f, inputs: mx.compile(f)(*inputs),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_of_both_passes(name):
    inputs = sample()
    found, wanted = (TRANSFORMS[name](with_gradients(f), inputs) for f in (ours, formula))
    for got, want in zip(found, wanted, strict=True):
        assert got.shape == want.shape
        assert mx.linalg.norm(got - want) <= 1e-5 * mx.linalg.norm(want)


def test_a_value_that_is_not_finite_reaches_only_its_own_sums():
    x, factor = mx.ones((130, 40), mx.bfloat16), mx.ones((40, 8))
    x[129, 0] = x[0, 39] = mx.inf
    ones = mx.ones_like(x)
    (result,), (of_a,) = mx.vjp(lambda a: ours(x, ones, a, factor.T), [factor], [ones])
    assert mx.isfinite(result).all(1).tolist() == [False, *[True] * 128, False]
    assert mx.isfinite(of_a).all(1).tolist() == [False, *[True] * 38, False]


def test_an_adapted_head_is_still_cut_into_chunks():
    x, _, a, b = sample((50,))
    weight, targets = draw((24, 40), mx.float32), mx.arange(50) % 40

    def slopes(chunked):
        def loss(x, a, b):
            return ax.cross_entropy(ours(x, x @ weight, a, b) / 16, targets, chunked=chunked).sum()

        return mx.grad(loss, (0, 1, 2))(x, a, b)

    for got, want in zip(slopes(16), slopes(False), strict=True):
        assert mx.linalg.norm(got - want) <= 1e-5 * mx.linalg.norm(want)


def test_both_passes_are_three_launches_up_to_a_limit(set_limits):
    inputs = sample((50,), (64, 8, 40), mx.bfloat16)
    mx.eval(inputs)

    def entry_points():
        _ext._start_recording(False)
        mx.eval(mx.vjp(ours, inputs, [inputs[1]]))
        return [kernel.entry_point for kernel in _ext._stop_recording()]

    assert len(entry_points()) == 3
    set_limits(max_low_rank_work=50 * 64 * 8 - 1)
    assert not any("low_rank" in name for name in entry_points())
