"""Arrays that start where MLX's own never do. test_values.py gives every op such a view."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import assert_identical, assert_ulps, name_of
from views import foreign


@pytest.mark.parametrize("wrap", [mx.asarray, mx.from_dlpack], ids=["asarray", "dlpack"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_slices_of_numpy(backend, wrap, dtype):
    memory = (np.arange(2100) % 11).astype(dtype)
    indices = np.arange(2100, dtype=np.int32) * 7 % 256
    for start in range(9):
        values, picks = (a[start : start + 2048].reshape(8, 256) for a in (memory, indices))
        x, copy = wrap(values), mx.array(values)
        assert_ulps(ax.square(x), values * values, 0)
        assert_ulps(ax.sum(x, 0, dtype=mx.float32), values.sum(0, float), 0)
        assert_ulps(ax.take_along_axis(x, wrap(picks)), np.take_along_axis(values, picks, 1), 0)
        if dtype != np.int8:
            assert_ulps(ax.global_norm([x]), np.linalg.norm(values.astype(float)), 3)
            np.testing.assert_allclose(ax.entropy(x), ax.entropy(copy), rtol=1e-6)
    np.testing.assert_array_equal(memory, np.arange(2100) % 11)


def test_an_offset_within_a_foreign_buffer(backend):
    """The two may add up to an aligned address, or to any other."""
    x = mx.arange(1100.0)
    for start in range(5):
        assert_identical(ax.negative(foreign(x)[start:]), -x[start:])


def test_a_foreign_buffer_is_not_written(backend):
    x = foreign(mx.arange(1024.0))
    mx.eval(ax.negative(x[:]), ax.scatter_add_along_axis(x[:], mx.array([3]), 1.0))
    assert_identical(x, mx.arange(1024.0))


def inside_an_element(x):
    with mx.stream(mx.cpu):
        octets = mx.concatenate([mx.zeros(1, mx.uint8), x.reshape(-1).view(mx.uint8)])
        shifted = octets[1:].view(x.dtype).reshape(x.shape)
        mx.eval(shifted)
    return shifted


@pytest.mark.parametrize("dtype", [mx.float16, mx.float32, mx.complex64], ids=name_of)
def test_an_address_inside_an_element(backend, dtype):
    """The CPU reads it. A GPU cannot, and says so."""
    x = mx.arange(256, stream=mx.cpu).astype(dtype, stream=mx.cpu)
    shifted = inside_an_element(x)
    if backend == "cpu":
        assert_identical(ax.affine(shifted, 1, 0), x)
    else:
        with pytest.raises(ValueError, match=f"address is not a multiple of {dtype.size}"):
            mx.eval(ax.affine(shifted, 1, 0))
        assert_identical(ax.affine(x, 1, 0), x)


FAMILIES = {
    "map": lambda x, i: ax.axpby(x, i, 2, 3),
    "reduce": lambda x, i: ax.var(x, 0),
    "gather": lambda x, i: ax.take_along_axis(x, i),
    "loss": lambda x, i: ax.logprobs(x, i[:, 0]),
    "layer": lambda x, i: ax.rms_norm(x, x[0], 1e-5),
    "fuse": lambda x, i: ax.swiglu(x, x[:1]),
    "tree": lambda x, i: ax.tree_map(lambda a: (a * a, a + 1), [x, x[0]])[0][0],
}
LAYOUTS = {
    "contiguous": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-2],
    "repeated": lambda a: mx.broadcast_to(a[3], a.shape),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float64], ids=name_of)
def test_every_family_reads_from_inside_an_element(family, dtype):
    x = mx.random.normal((40, 48), key=mx.random.key(0)).astype(dtype)
    indices = mx.arange(x.size).reshape(x.shape) * 7 % 24

    def evaluated(a, i):
        result = FAMILIES[family](a, i)
        mx.eval(result)  # inside a transform, where the graph must outlast it
        return result.sum(), result

    both = mx.value_and_grad(evaluated)
    for view in LAYOUTS.values():
        odd = view(inside_an_element(x)), view(inside_an_element(indices))
        (_, want), want_slope = both(view(x), view(indices))
        (_, got), slope = both(*odd)
        assert_identical(got, want)
        assert_identical(slope, want_slope)
        assert_identical(FAMILIES[family](*odd), want)


def test_checks_at_the_call_read_from_inside_an_element():
    with pytest.raises(IndexError, match=r"indices has 9 at \(2,?\)"):
        ax.take_along_axis(
            mx.zeros(4), inside_an_element(mx.array([0, 1, 9], mx.int64)), mode="raise"
        )
    with pytest.raises(ValueError, match="max_norm"):
        ax.clip_grad_norm([mx.ones(3)], inside_an_element(mx.array(-1.0)))
