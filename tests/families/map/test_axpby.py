"""What is particular to axpby. The op table covers the rest."""

from fractions import Fraction

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, HALVES, INTEGERS, assert_identical, from_numpy, name_of, to_numpy
from memory import peak_bytes_of
from views import VIEWS


def test_is_one_product_and_one_fused_multiply_add(backend):
    x, y = np.random.default_rng(0).normal(size=(2, 500)).astype(np.float32)
    alpha, beta = np.float32(0.3), np.float32(-1.7)
    exact = [
        float(Fraction(float(alpha)) * Fraction(float(a)) + Fraction(float(beta * b)))
        for a, b in zip(x, y, strict=True)
    ]
    assert_identical(ax.axpby(x, y, 0.3, -1.7), from_numpy(exact, mx.float32))


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_half_types_are_rounded_once(backend, dtype):
    x = mx.arange(1 << 16).astype(mx.uint16).view(dtype)
    wide = ax.axpby(x.astype(mx.float32), x[::-1].astype(mx.float32), 0.1, 1e-5)
    assert_identical(ax.axpby(x, x[::-1], 0.1, 1e-5), from_numpy(to_numpy(wide), dtype))


def test_float16_products_do_not_overflow(backend):
    x, y = mx.array(40000, mx.float16), mx.array(30000, mx.float16)
    assert ax.axpby(x, y, 2, -1).item() == 49984


def test_python_scalars_are_not_rounded_to_half(backend):
    result = ax.axpby(mx.array([1.0], mx.float16), 1e5, 1, 1e-5)
    assert_identical(result, mx.array([2.0], mx.float16))


def test_float64_keeps_its_coefficients():
    x = mx.array([1.0], mx.float64)
    assert ax.axpby(x, 0.3, 0.1, 1).item() == 0.1 + 0.3


def test_zero_times_nan_is_nan(backend):
    assert mx.isnan(ax.axpby(mx.array([np.nan, 1]), mx.array([1, np.inf]), 0, 0)).all()


def test_dtypes_promote_as_in_mlx(backend):
    dtypes = [*FLOATS, *INTEGERS, mx.bool_, mx.complex64]
    for first in dtypes:
        for second in dtypes:
            x, y = mx.ones(3, first), mx.ones(3, second)
            promoted = (x + y).dtype
            expected = promoted if mx.issubdtype(promoted, mx.inexact) else mx.float32
            assert ax.axpby(x, y, mx.array(2.0), 3).dtype == expected
        assert ax.axpby(x, x, 2, 3).tolist() == [5] * 3


def test_coefficients_decide_neither_shape_nor_dtype(backend):
    x = mx.ones(3, mx.bfloat16)
    result = ax.axpby(x, x, mx.full((1, 1, 1), 2.0), mx.array([3], mx.int64))
    assert_identical(result, mx.full(3, 5, mx.bfloat16))


def test_takes_what_mx_array_takes(backend):
    result = ax.axpby(y=[1, 2], x=np.array([10, 20]), alpha=np.float32(2), beta=True)
    assert_identical(result, mx.array([21.0, 42.0]))


def test_array_coefficients_do_not_retrace(backend):
    traces = []

    @mx.compile
    def step(x, rate):
        traces.append(rate)
        return ax.axpby(x, x, rate, 1)

    assert [step(mx.array(1.0), mx.array(r)).item() for r in (1.0, 2.0)] == [2, 3]
    assert len(traces) == 1


def test_compile_tells_calls_apart(backend):
    def calls(x, y):
        alphas = [1, 2, 0.0, -0.0, y]
        return [*(ax.axpby(x, y, alpha, -0.0) for alpha in alphas), ax.axpby(x, y, -0.0, y)]

    x, y = mx.array(3.0), mx.array(5.0)
    for compiled, eager in zip(mx.compile(calls)(x, y), calls(x, y), strict=True):
        assert_identical(compiled, eager)


def test_integer_inputs_need_no_stop_gradient(backend):
    x = mx.array([3.0, 1.0, 2.0])
    assert mx.grad(lambda a: ax.axpby(a, mx.argsort(a), 2, 1).sum())(x).tolist() == [2] * 3


def test_gradient_of_a_coefficient_accumulates_in_float32(backend):
    x = mx.ones(70000, mx.float16)
    gradient = mx.vjp(lambda alpha: ax.axpby(x, x, alpha, 1), [mx.array(1.0)], [x])[1][0]
    assert gradient.item() == 70000


def test_complex_gradients_follow_mlx(backend):
    primals = [mx.array([1 + 2j, -3j]), mx.array([0.5 - 1j, 2 + 0j])]
    cotangent = [mx.array([2 - 1j, 1 + 1j])]
    ours = mx.vjp(lambda x, y: ax.axpby(x, y, 2, -3), primals, cotangent)[1]
    plain = mx.vjp(lambda x, y: 2 * x - 3 * y, primals, cotangent)[1]
    assert [a.tolist() for a in ours] == [a.tolist() for a in plain]


@pytest.mark.parametrize("dtype", [mx.int8, *FLOATS, mx.complex64], ids=name_of)
@pytest.mark.parametrize("shape", [(64, 128), (131, 67), (3, 70, 20), (17, 600)])
def test_tiles(backend, shape, dtype):
    x, y = (from_numpy(a, dtype) for a in np.random.default_rng(0).uniform(-9, 9, (2, *shape)))
    expected = ax.axpby(x, y, 2, 3)
    flip, crop = VIEWS["transposed"], VIEWS["transposed_slice"]
    for a, b in [(flip(x), y), (x, crop(y)), (crop(x), flip(y)), (flip(x), flip(y))]:
        assert_identical(ax.axpby(a, b, 2, 3), expected)


@pytest.mark.large
@pytest.mark.parametrize("view", ["transposed", "reversed", "stepped", "rows_repeated"])
def test_no_input_is_copied_or_cast(backend, view):
    x, y = VIEWS[view](mx.ones((1024, 1024), mx.bfloat16)), mx.ones((1024, 1024))
    mx.eval(x, y)
    assert y.nbytes <= peak_bytes_of(lambda: ax.axpby(x, y, 1, 2)) < 1.1 * y.nbytes


@pytest.mark.large
def test_a_chain_reuses_one_buffer(backend):
    x = mx.arange(1 << 20, dtype=mx.float32)
    mx.eval(x)

    def chain():
        y = x
        for _ in range(6):
            y = ax.axpby(y, x, 0.5, 0.5)
        return y

    assert peak_bytes_of(chain) < 1.1 * x.nbytes
    assert_identical(chain(), x)


ONE = np.ones(2, np.float32)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            (np.ones((2, 3)), np.ones(4), 1, 1),
            ValueError,
            r"x of shape \(2, 3\) and y of shape \(4,\)",
        ),
        (("1", ONE, 1, 1), TypeError, "x must be an array or a number, got str"),
        ((ONE, None, 1, 1), TypeError, "y must be an array or a number, got NoneType"),
        ((ONE, [[1], [2, 3]], 1, 1), TypeError, "y must be an array or a number, got list"),
        ((ONE, ONE, ONE, 1), ValueError, r"alpha must be .* one element, got shape \(2,\)"),
        ((ONE, ONE, 1, []), ValueError, r"beta must be .* one element, got shape \(0,\)"),
        ((ONE, ONE, 1j, 1), TypeError, "alpha must be real"),
        ((ONE, ONE, 1, 10**400), ValueError, "beta is too large"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=rf"^\[axpby\] {message}"):
        ax.axpby(*arguments)


def test_too_many_axes():
    x = mx.broadcast_to(mx.array(1.0), (2,) * 33)
    with pytest.raises(ValueError, match=r"^\[axpby\] x has 33 axes"):
        ax.axpby(x, 1, 1, 1)
