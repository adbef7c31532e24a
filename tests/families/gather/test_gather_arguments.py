"""What the gather and the scatter take and refuse. Every error comes at the call."""

import math

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax


def scatter_add_along_axis(a, indices, axis=-1, **keywords):
    return ax.scatter_add_along_axis(a, indices, 1, axis, **keywords)


both = pytest.mark.parametrize(
    "op", [ax.take_along_axis, scatter_add_along_axis], ids=["take", "scatter"]
)


def raises(op, error, text):
    return pytest.raises(error, match=rf"^\[{op.__name__}\] {text}")


def ints(*shape):
    return mx.zeros(shape, mx.int32)


@both
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16, mx.bool_, mx.complex64], ids=str)
def test_indices_must_be_integers(op, dtype):
    with raises(op, TypeError, "indices must be integers, got"):
        op(mx.zeros(3), mx.zeros(2, dtype))


@both
def test_shapes(op):
    a = mx.zeros((2, 3))
    with raises(op, ValueError, r"indices must have as many dimensions as a, 2, got shape \(4,\)"):
        op(a, ints(4))
    with raises(op, ValueError, r"indices must have 1 dimension for axis=None, got shape \(2, 3\)"):
        op(a, ints(2, 3), None)
    with raises(op, ValueError, r"a of shape \(2, 3\) and indices of shape \(4, 3\) cannot be"):
        op(a, ints(4, 3))
    with raises(op, ValueError, r"a of shape \(2, 0\) has no element"):
        op(mx.zeros((2, 0)), ints(2, 1), mode="clip")


@both
def test_shapes_that_change_under_shapeless_compile(op):
    compiled = mx.compile(lambda a, i: op(a, i), shapeless=True)
    compiled(mx.zeros((2, 3)), ints(2, 1))
    with raises(op, ValueError, "a of shape"):
        compiled(mx.zeros((2, 3)), ints(5, 1))


@both
def test_axis(op):
    a = mx.zeros((2, 3))
    assert op(a, ints(2, 3), np.int64(0)).shape == (2, 3)
    for axis in (2, -3, 2**32, -(2**63)):
        with raises(op, IndexError, f"axis {axis} is out of bounds"):
            op(a, ints(2, 3), axis)
    with raises(op, IndexError, "axis -1 is out of bounds for array with 0 dimensions"):
        op(mx.array(1.0), ints())
    for axis in (1.0, (0,), "0"):
        with raises(op, TypeError, "axis must be an integer"):
            op(a, ints(2, 3), axis)


@both
def test_unknown_mode(op):
    with raises(op, ValueError, "mode must be 'fill', 'clip' or 'raise', got 'wrap'"):
        op(mx.zeros(3), ints(2), mode="wrap")
    with raises(op, TypeError, "mode must be a str, got NoneType"):
        op(mx.zeros(3), ints(2), mode=None)


@both
def test_raise_names_the_first_bad_index(backend, op):
    a = mx.arange(6.0).reshape(2, 3)
    good = mx.array([[2, -3], [0, 1]])
    assert op(a, good, mode="raise").tolist() == op(a, good).tolist()
    for indices, axis, text in [
        (mx.array([[0, 1], [3, 9]]), 1, r"3 at \(1, 0\), .* size 3\."),
        (mx.array([[0, 1], [-4, 2]], mx.int8).T, 1, r"-4 at \(0, 1\), .* size 3\."),
        (mx.array([5, 6, 0])[::-1], None, r"6 at \(1,\), .* size 6\."),
        (mx.array(np.array([2**64 - 1], np.uint64)), None, rf"{2**64 - 1} at \(0,\)"),
    ]:
        with raises(op, IndexError, "indices has " + text):
            op(a, indices, axis, mode="raise")


@both
def test_raise_under_transforms(backend, op):
    def total(a, indices):
        return op(a, indices, mode="raise").sum()

    a, indices = mx.ones((2, 3)), ints(2, 3)
    assert mx.grad(lambda a: total(a, mx.argsort(a)))(a).tolist() == [[1] * 3] * 2
    assert mx.vmap(total, (0, None))(a, indices[0]).shape == (2,)
    for transform in (mx.compile, mx.vmap):
        with raises(op, ValueError, 'indices are traced .* Use mode="fill"'):
            transform(total)(a, indices)


def test_mlx_keywords():
    taken = ax.take_along_axis(mx.array(5.0), indices=ints(2), axis=None, stream=mx.cpu)
    assert taken.tolist() == [5, 5]


def filled(dtype, fill_value):
    return ax.take_along_axis(mx.zeros(1, dtype), mx.array([1]), fill_value=fill_value).item()


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        (mx.int64, -(2**63) + 1, -(2**63) + 1),
        (mx.uint64, 2**64 - 2, 2**64 - 2),
        (mx.int8, -128.0, -128),
        (mx.uint8, np.int64(255), 255),
        (mx.bool_, False, False),
        (mx.bool_, np.False_, False),
        (mx.float16, -math.inf, -math.inf),
        (mx.bfloat16, 259, 260),
        (mx.float32, 10**30, float(np.float32(1e30))),
        (mx.complex64, 1 - 2j, 1 - 2j),
        (mx.complex64, 3, 3),
    ],
    ids=str,
)
def test_fill_value(backend, dtype, given, expected):
    assert filled(dtype, given) == expected


def test_float64_scalars_are_exact():
    assert filled(mx.float64, 0.1) == 0.1
    assert ax.scatter_add_along_axis(mx.zeros(1, mx.float64), ints(1), 0.1).item() == 0.1


def test_fill_values_that_the_dtype_lacks():
    lacking = [(mx.int8, 128), (mx.uint32, -1), (mx.int32, 0.5), (mx.int32, math.nan)]
    for dtype, value in [*lacking, (mx.int64, 2**63), (mx.uint64, 2**64), (mx.bool_, 2)]:
        with raises(ax.take_along_axis, ValueError, "fill_value .* is not a value of"):
            filled(dtype, value)
    for value in (1j, "0", mx.array(0.0)):
        with raises(ax.take_along_axis, TypeError, "fill_value must be"):
            filled(mx.float32, value)


def test_values():
    for shape in [(2, 3), (3, 4), (1, 2, 4)]:
        with raises(scatter_add_along_axis, ValueError, r"values of shape .* to \(2, 4\)"):
            ax.scatter_add_along_axis(mx.zeros((2, 3)), ints(1, 4), mx.zeros(shape))
    for dtype, values in [(mx.int32, 0.5), (mx.float32, 1j), (mx.bool_, ints(1))]:
        with raises(scatter_add_along_axis, TypeError, "values of dtype .* cannot be added"):
            ax.scatter_add_along_axis(mx.zeros(3, dtype), ints(1), values)
