"""What is particular to each unary op: known traps, integers, special values and bad input."""

import decimal

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import (
    FLOATS,
    HALVES,
    INTEGERS,
    assert_identical,
    assert_ulps,
    from_numpy,
    name_of,
    numpy_type,
    to_numpy,
)
from families.map.records_unary import OPS

SHARED_WITH_MLX = [op.name for op in OPS if op.plain]


@pytest.mark.parametrize(
    ("function", "x", "dtype", "expected"),
    [
        (ax.exp, 88.5, mx.float32, np.exp(88.5)),
        (ax.exp, -88, mx.float32, np.exp(-88)),
        (ax.erf, 1e-7, mx.float32, 1.12837918e-7),
        (ax.cos, -3152533.25, mx.float32, np.cos(-3152533.25)),
        (ax.sigmoid, -12, mx.float16, 6.144e-6),
        (ax.elu, -1e-8, mx.float32, -1e-8),
        (lambda x: ax.round(x, 2), 1000, mx.float16, 1000),
        (lambda x: ax.affine(x, 1e5, 1), 0, mx.float16, 1),
        (mx.grad(ax.elu), 100, mx.float32, 1),
        (mx.grad(lambda x: ax.powf(x, 0)), 0, mx.float32, 0),
        (mx.grad(ax.sigmoid), 20, mx.float32, 2.06115361e-9),
        (mx.grad(ax.arcsinh), 1e25, mx.float32, 1e-25),
        (mx.grad(mx.grad(ax.tanh)), 100, mx.float32, 0),
        (mx.grad(mx.grad(ax.erf)), np.inf, mx.float32, 0),
        (mx.grad(mx.grad(ax.elu)), 100, mx.float32, 0),
        (mx.grad(mx.grad(lambda x: ax.powf(x, 2))), 0, mx.float32, 2),
        (mx.grad(mx.grad(lambda x: ax.powf(x, 1))), 0, mx.float32, 0),
        (mx.grad(mx.grad(mx.grad(ax.log))), 2, mx.float32, 0.25),
        (mx.grad(mx.grad(mx.grad(ax.arctan))), 0, mx.float32, -2),
        (mx.grad(ax.abs), 0, mx.float32, 0),
    ],
)
def test_known_traps(backend, function, x, dtype, expected):
    assert_ulps(function(mx.array(x, dtype)), float(expected), 2)


@pytest.mark.parametrize("name", SHARED_WITH_MLX)
def test_every_call_that_mlx_takes(name):
    arrays = [mx.ones(2, dtype) for dtype in (*INTEGERS, mx.bool_, mx.complex64)]
    for a in [*arrays, True, 1, 1 << 40, 0.5, 0.5j, np.ones(3), np.ones(2, np.uint8)]:
        try:
            expected = getattr(mx, name)(a)
        except ValueError:
            with pytest.raises(ValueError, match=rf"^\[{name}\] a is (bool|complex64)"):
                getattr(ax, name)(a)
        else:
            result = getattr(ax, name)(a)
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            if result.dtype == mx.complex64:
                np.testing.assert_allclose(result, expected, 1e-5)


def extremes(dtype):
    limits = np.iinfo(numpy_type(dtype))
    noise = np.random.default_rng(0).integers(limits.min, limits.max, 50, numpy_type(dtype))
    chosen = [limits.min, limits.min + 1, 0, 1, 5, 15, 25, 50, 125, limits.max - 1, limits.max]
    return np.concatenate([np.array(chosen, noise.dtype), noise])


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_integers_are_exact_and_wrap(backend, dtype):
    x = extremes(dtype)
    for name in ["abs", "negative", "sign", "square", "logical_not"]:
        np.testing.assert_array_equal(getattr(ax, name)(mx.array(x)), getattr(np, name)(x))
    for name in ["ceil", "floor", "round", "conj"]:
        np.testing.assert_array_equal(getattr(ax, name)(mx.array(x)), x)
    assert_identical(ax.affine(mx.array(x)), from_numpy(x, mx.float32))


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_integers_round_exactly(backend, dtype):
    x = extremes(dtype)
    for decimals in [3, -1, -2, -9, -19, -20, -1000]:
        wrapped = np.array([round(int(n), decimals) % 2**64 for n in x], np.uint64).astype(x.dtype)
        np.testing.assert_array_equal(ax.round(mx.array(x), decimals), wrapped)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_round_to_decimals(backend, dtype):
    x = from_numpy(np.random.default_rng(0).normal(size=500) * 300, dtype)
    values = to_numpy(x).astype(np.float32)
    for decimals in [1, 2, 5, -1, -2]:
        assert_identical(ax.round(x, decimals), from_numpy(np.round(values, decimals), dtype))
    for decimals in [38, 39, 400, 10**30]:
        assert_ulps(ax.round(x, decimals=decimals), to_numpy(x), 1)
        assert not ax.round(x, -decimals).any()


def test_round_of_complex_and_float64():
    assert ax.round(mx.array([1.26 + 25j]), -1).tolist() == [20j]
    expected = float(round(decimal.Decimal("0.123456789012345"), 12))
    assert ax.round(mx.array(0.123456789012345, mx.float64), 12).item() == expected


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "p", [0.0, -0.0, 1, -1, 2, 3, -3, 4, 0.5, -0.5, 1.5, np.inf, -np.inf, np.nan]
)
def test_powf_has_the_special_cases_of_c(backend, p):
    x = np.array([0.0, -0.0, 1, -1, 0.25, -0.25, 4, -4, np.inf, -np.inf, np.nan])
    expected = np.power(x, np.full_like(x, p))
    assert_identical(ax.powf(mx.array(x), p), from_numpy(expected, mx.float32))


@pytest.mark.parametrize("source", [*FLOATS, mx.float64], ids=name_of)
def test_affine_saturates(backend, source):
    if source == mx.float64 and backend != "cpu":
        pytest.skip("only the CPU has float64")
    x = mx.array([np.nan, -np.inf, -1, -0.25, 0.75, 1.5, 254, 255, 256, 4096, np.inf], source)
    assert ax.affine(x, dtype=mx.uint8).tolist() == [0] * 5 + [1, 254] + [255] * 4
    top = 2**32 - 1
    expected = [0] * 4 + [3 << 22, 3 << 23, 254 << 24, 255 << 24] + [top] * 3
    assert ax.affine(x, 2**24, dtype=mx.uint32).tolist() == expected


def test_affine_converts_images_in_one_pass(backend):
    pixels = mx.arange(256).astype(mx.uint8)
    for dtype in FLOATS:
        expected = np.arange(256) * np.float64(np.float32(1 / 255)) - 0.5
        result = ax.affine(pixels, 1 / 255, -0.5, dtype=dtype)
        assert_identical(result, from_numpy(expected.astype(np.float32), dtype))
    assert_identical(ax.affine(ax.affine(pixels, 0.5), 2, dtype=mx.uint8), pixels)


def test_affine_in_float64():
    assert ax.affine(mx.array(1.0), 0.1, dtype=mx.float64).item() == 0.1
    assert ax.affine(mx.array(1 + 2**-40, mx.float64), 1, -1, dtype=mx.float32).item() == 2**-40


def test_steps_and_integer_results_have_no_gradient(backend):
    x = mx.array([0.5, np.inf, np.nan])
    for function in [ax.floor, ax.sign, ax.logical_not, lambda a: ax.affine(a, dtype=mx.uint8)]:
        assert mx.grad(lambda a, f=function: (f(a) * 2.0).sum())(x).tolist() == [0] * 3


def test_gradients_of_a_broadcast_backward_pass(backend):
    x, cotangents = mx.array([0.5, 1.0]), mx.arange(6.0).reshape(3, 2)

    def total(f):
        return lambda a: mx.vmap(lambda g: mx.vjp(f, [a], [g])[1][0])(cotangents).sum()

    np.testing.assert_allclose(mx.grad(total(ax.sin))(x), mx.grad(total(mx.sin))(x), rtol=1e-6)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_large_half_arrays_get_the_same_values_from_a_table(dtype):
    x = mx.arange(1 << 16).astype(mx.uint16).view(dtype)
    large = mx.tile(x, (9, 1))
    for function in [ax.erfinv, lambda a: ax.powf(a, 0.3), lambda a: ax.affine(a, mx.array(3), 1)]:
        expected = mx.tile(function(x), (9, 1))
        assert_identical(function(large), expected)
        assert_identical(function(large[::-1, 3:]), expected[:, 3:])


def test_conj_takes_its_input_by_keyword():
    assert ax.conj(a=1j).item() == ax.conjugate(a=1j).item() == -1j


X = np.ones(2, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ax.powf(X, mx.array(2.0)), TypeError, r"\[powf\] exponent must be a real number"),
        (lambda: ax.powf(X, "2"), TypeError, r"\[powf\] exponent must be a real number, got str"),
        (lambda: ax.elu(X, mx.array(1.0)), TypeError, r"\[elu\] alpha must be a real number"),
        (lambda: ax.elu(1j), ValueError, r"\[elu\] x is complex64"),
        (lambda: ax.round(X, 1.5), TypeError, r"\[round\] decimals must be an integer, got float"),
        (lambda: ax.affine(X, X), ValueError, r"\[affine\] mul must be .* got shape \(2,\)"),
        (lambda: ax.affine(X, dtype=mx.int32), TypeError, r"\[affine\] dtype must be .* got int32"),
        (lambda: ax.affine(X, dtype="uint8"), TypeError, r"\[affine\] dtype must be an MLX dtype"),
        (lambda: ax.affine(1j, dtype=mx.float32), TypeError, r"\[affine\] dtype must be complex64"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match="^" + message):
        call()
