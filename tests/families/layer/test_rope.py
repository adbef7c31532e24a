"""What the generic suites do not cover of rope."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, assert_identical, assert_ulps, from_numpy, name_of, to_numpy
from families.layer import formulas
from families.loss.heads import primitives
from mlx_axpby._families._case import HALF_ULPS
from mlx_axpby._families.layer import ULPS

USUAL = {"traditional": False, "base": 1e4, "scale": 1.0, "offset": 0}
each_pairing = pytest.mark.parametrize("traditional", [False, True], ids=["halves", "neighbours"])


def normal(shape, dtype=mx.float32, seed=0):
    return from_numpy(np.random.default_rng(seed).normal(size=shape), dtype)


def rope(a, dims=None, **options):
    return ax.rope(a, a.shape[-1] if dims is None else dims, **USUAL | options)


def check(a, dims, **options):
    options = USUAL | options
    given = {k: to_numpy(v) if isinstance(v, mx.array) else v for k, v in options.items()}
    expected = formulas.rope(to_numpy(a), dims, **given)
    sizes = formulas.pair_sizes(to_numpy(a), dims, options["traditional"])
    allowed = {mx.float32: ULPS["rope"], mx.float64: 64}.get(a.dtype, HALF_ULPS)
    assert_ulps(ax.rope(a, dims, **options), expected, allowed, sizes)


@each_pairing
@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_any_dims_of_any_width(backend, traditional, dtype, set_limits):
    set_limits(layer_groups=1, thread_grain=256)
    for width, dims in [(2, 2), (64, 64), (128, 32), (80, 20), (37, 18), (96, 96)]:
        check(normal((2, 9, 6, width), dtype).swapaxes(1, 2), dims, traditional=traditional)
    for dims in (4400, 1600):
        check(normal((1, 3, 4400), dtype), dims, traditional=traditional, offset=5)


@each_pairing
def test_float64(traditional):
    a = normal((2, 7, 12), mx.float64)
    check(a, 8, traditional=traditional, offset=2)
    check(a, 4, traditional=traditional, base=None, freqs=mx.array([1.1, 3], mx.float64))


@pytest.mark.parametrize("offset", [10**6, -(10**6), 2**24 + 1])
def test_far_positions(backend, offset):
    a = normal((1, 2, 5, 128))
    check(a, 128, base=5e5, scale=0.3, offset=offset)
    check(a, 128, base=None, offset=offset, freqs=5e5 ** (mx.arange(64) / 64))


@pytest.mark.parametrize("dtype", [mx.int8, mx.uint32, mx.int64], ids=name_of)
def test_an_offset_for_each_sequence(backend, dtype, set_limits):
    set_limits(layer_groups=1)
    offsets = mx.array([5, 0, 100, 7, 3, 9], dtype)
    for shape in [(3, 4, 16), (3, 8, 20, 16), (3, 2, 3, 1, 16)]:
        for offset in (offsets[::-2], offsets[2:3], offsets[2]):
            check(normal(shape), 16, offset=offset)


@each_pairing
def test_it_is_mlxs(backend, traditional):
    a = normal((2, 3, 5, 24))
    for options in [
        {"base": 100.0, "scale": 0.5, "offset": 4},
        {"base": None, "scale": 1.0, "offset": mx.array([2, 7]), "freqs": mx.arange(1.0, 9)},
    ]:
        ours, theirs = (
            f(a, 16, traditional=traditional, **options) for f in (ax.rope, mx.fast.rope)
        )
        assert mx.allclose(ours, theirs, atol=1e-4)


@each_pairing
def test_what_does_not_turn_keeps_its_bits(backend, traditional):
    a = mx.tile(mx.array([1, 2, mx.inf, -0.0, 5, mx.nan, 7]), (1, 3, 1))
    assert_identical(rope(a, 2, traditional=traditional)[..., 2:], a[..., 2:])
    still = rope(a[..., :2], traditional=traditional, base=None, freqs=mx.array([mx.inf]), offset=9)
    assert_identical(still, a[..., :2])


def test_heads_keep_their_layout(backend):
    heads = normal((2, 5, 3, 8)).swapaxes(1, 2)

    def both(x):
        return rope(ax.rms_norm(x, None, 1e-6))

    for result in [rope(heads), both(heads), mx.vjp(both, [heads], [normal(heads.shape)])[1][0]]:
        assert memoryview(result).strides == memoryview(heads).strides
    assert memoryview(rope(normal((2, 1, 3, 8)).swapaxes(1, 2))).strides == (96, 32, 32, 4)


@each_pairing
@pytest.mark.parametrize("shape", [(2, 9, 8, 64), (2, 3, 2, 38), (1, 2, 2, 4400)], ids=str)
@pytest.mark.parametrize("order", ["norm first", "transpose first"])
def test_one_pass_with_a_norm(backend, traditional, shape, order, set_limits):
    set_limits(layer_groups=1)

    def layers(x, w, between=lambda a: a):
        if order == "norm first":
            heads = ax.rms_norm(x, w, 1e-6, offset=1).swapaxes(1, 2)
        else:
            heads = ax.rms_norm(x.swapaxes(1, 2), w, 1e-6, offset=1)
        return rope(between(heads), 32, traditional=traditional, offset=mx.arange(len(x)))

    halves = [normal(shape, mx.bfloat16), normal(shape[-1:], mx.bfloat16, 1)]
    g = normal(shape, mx.bfloat16, 2).swapaxes(1, 2)
    (y,), gradients = mx.vjp(layers, halves, [g])
    assert [(p["Norm"], p["Rope"]) for p in (primitives(y), primitives(*gradients))] == [
        (0, 1),
        (0, 0),
    ]
    assert primitives(*gradients)["LayerGradient"] == 1
    wide = [a.astype(mx.float32) for a in (*halves, g)]
    apart, slopes = mx.vjp(lambda x, w: layers(x, w, lambda a: a * 1), wide[:2], wide[2:])
    for found, expected in zip([y, *gradients], map(to_numpy, apart + slopes), strict=True):
        assert_ulps(found, expected, HALF_ULPS, np.abs(expected).max() / 16)


def test_what_cannot_be_one_pass_is_two(backend):
    x = normal((2, 4, 4))
    computed = ax.rms_norm(x, None, 1e-6)
    mx.eval(computed)
    turned, centred = rope(ax.rms_norm(x, None, 1e-6)), ax.layer_norm(x, None, None, 1e-6)
    for a in [computed, ax.rms_norm(x, None, 1e-6).swapaxes(1, 2), centred, turned]:
        found = rope(a, offset=3)
        assert_identical(found, rope(a * 1, offset=3))


def test_a_gradient_by_the_norms_result_does_not_go_round_it(backend):
    normed, g = ax.rms_norm(normal((1, 3, 4)), None, 1e-6), normal((1, 3, 4), seed=1)
    assert_identical(mx.vjp(rope, [normed], [g])[1][0], rope(g, scale=-1.0))


def test_vmap_over_freqs(backend):
    a, freqs = normal((2, 3, 4)), mx.array([[1.0, 2], [3, 4], [5, 6]])
    each = mx.vmap(lambda f: rope(a, base=None, freqs=f))(freqs)
    assert_identical(each, mx.stack([rope(a, base=None, freqs=f) for f in freqs]))


A, FREQS = mx.ones((2, 3, 4)), mx.ones(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rope(A, 3), ValueError, "dims must be a positive even length, got 3"),
        (lambda: rope(A, 0), ValueError, "dims must be a positive even length"),
        (lambda: rope(A, 6), ValueError, "dims must be at most"),
        (lambda: rope(A, 2.0), TypeError, "dims must be an integer"),
        (lambda: rope(A, freqs=FREQS), ValueError, "Exactly one of base and freqs .* neither"),
        (lambda: rope(A, base=None), ValueError, "Exactly one of base and freqs .* both"),
        (lambda: rope(A, base=0), ValueError, "base must be positive"),
        (lambda: rope(A, scale=mx.nan), ValueError, "scale must be finite"),
        (lambda: rope(A, 2, base=None, freqs=FREQS), ValueError, r"freqs must have shape \(1,\)"),
        (lambda: rope(A, offset=mx.arange(3)), ValueError, "offset must have one element, or one"),
        (lambda: rope(A, offset=1.5), TypeError, "offset must have an integer type"),
        (lambda: rope(A, offset=2**31), ValueError, "offset must fit in 32 bits"),
        (lambda: rope(A[0, 0]), ValueError, "a must have an axis of positions"),
        (lambda: rope(A.astype(mx.int32)), TypeError, "a must have a float type"),
        (
            lambda: mx.grad(lambda f: rope(A, base=None, freqs=f).sum())(FREQS),
            ValueError,
            "freqs has no derivative",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=rf"^\[rope\] {message}"):
        call()
