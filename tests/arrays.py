"""Moves values between MLX and NumPy, and measures errors in units in the last place."""

import ml_dtypes
import mlx.core as mx
import numpy as np

import subnormals

#: Its transforms copy their arguments on the default stream.
TRANSFORMS_COPY = mx.__version__ == "0.32.4"

HALVES = (mx.float16, mx.bfloat16)
FLOATS = (mx.float32, *HALVES)
SIGNED = (mx.int8, mx.int16, mx.int32, mx.int64)
UNSIGNED = (mx.uint8, mx.uint16, mx.uint32, mx.uint64)
INTEGERS = (*SIGNED, *UNSIGNED)


def name_of(value):
    """A test's id for a dtype or an op."""
    if isinstance(value, mx.Dtype):
        return str(value).rpartition(".")[2]
    return getattr(value, "name", None)


def numpy_type(dtype):
    return np.dtype(ml_dtypes.bfloat16 if dtype == mx.bfloat16 else name_of(dtype))


def is_inexact(dtype):
    return mx.issubdtype(dtype, mx.inexact)


def from_numpy(values, dtype):
    """A row-major array of the values, rounded once to the dtype."""
    with np.errstate(all="ignore"):
        values = np.asarray(values).astype(numpy_type(dtype), order="C")
    if dtype == mx.bfloat16:
        return mx.array(values.view(np.uint16)).view(dtype)
    return mx.array(values, dtype)


def to_numpy(a):
    """The values exactly: floats as float64 or complex128, and other types as they are."""
    mx.eval(a)
    if a.dtype == mx.bfloat16:
        a = a.astype(mx.float32, stream=mx.cpu)
    values = np.array(a)
    with np.errstate(all="ignore"):
        return values.astype(np.result_type(values, np.float64)) if is_inexact(a.dtype) else values


def bits(a):
    """The values as bytes, with all NaNs alike."""
    values = to_numpy(a).ravel()
    if is_inexact(a.dtype):
        values = values.view(np.float64)
        values = np.where(np.isnan(values), np.nan, values)
    return values.tobytes()


def assert_identical(a, b):
    """The same shape, dtype and bits, the payloads of NaNs aside."""
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    if bits(a) != bits(b):
        np.testing.assert_array_equal(to_numpy(a), to_numpy(b))
        raise AssertionError("the signs of zeros differ")


def assert_as_on_the_cpu(result, on_cpu, *inputs, smallest_kept=subnormals.SMALLEST_KEPT):
    """The same bits, but in elements that a GPU which flushes subnormals may change."""
    assert (result.shape, result.dtype) == (on_cpu.shape, on_cpu.dtype)
    if subnormals.may_flush and is_inexact(result.dtype):
        alike = [to_numpy(a) for a in (on_cpu, *inputs) if a.shape == result.shape]
        lost = subnormals.is_subnormal(alike[0], smallest_kept)
        kept = mx.array(subnormals.out_of_reach(*alike) & ~lost)
        result, on_cpu = (mx.where(kept, a, 0, stream=mx.cpu) for a in (result, on_cpu))
    assert_identical(result, on_cpu)


def ulps(result, expected, magnitude=None):
    """Each element's error, in the spacing of the result's type at the expected value.

    `magnitude` replaces the expected value there when it is larger: a sum that cancels is only as
    exact as its terms. A complex error is in epsilons of the modulus.
    """
    limits = ml_dtypes.finfo(numpy_type(result.dtype))
    got = to_numpy(result)
    if result.dtype != mx.float64:
        expected = subnormals.allowing_for_a_flushed_result(got, expected)
    with np.errstate(all="ignore"):
        size = np.fmax(np.abs(expected), float(limits.smallest_normal))
        if magnitude is not None:
            size = np.fmax(size, magnitude)
        size = np.fmin(size, float(limits.max))
        if result.dtype != mx.complex64:
            size = np.ldexp(0.5, np.frexp(size)[1])
        error = np.abs(got - expected) / size / float(limits.eps)
        rounded = np.asarray(expected).astype(numpy_type(result.dtype)).astype(got.dtype)
    agree = ((got == rounded) & np.isinf(got)) | (np.isnan(got) & np.isnan(expected))
    return np.where(agree, 0, np.where(np.isnan(error), np.inf, error))


def assert_ulps(result, expected, allowed, magnitude=None, inputs=()):
    """Floats within `allowed` ULPs, and other types equal. A failure shows its `inputs`."""
    expected = np.asarray(expected)
    assert result.shape == expected.shape
    if not is_inexact(result.dtype):
        np.testing.assert_array_equal(to_numpy(result), expected)
        return
    errors = ulps(result, expected, magnitude)
    if errors.size and errors.max() > allowed:
        at = np.unravel_index(errors.argmax(), errors.shape)
        given = [np.asarray(x)[at].item() for x in inputs if np.shape(x) == errors.shape]
        raise AssertionError(
            f"{errors[at]:.3g} ULPs (allowed: {allowed}) at {tuple(map(int, at))} for {given}: "
            f"got {to_numpy(result)[at].item()!r}, expected {expected[at].item()!r}; "
            f"{(errors > allowed).sum()} of {errors.size} elements fail"
        )
