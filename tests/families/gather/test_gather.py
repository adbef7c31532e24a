"""The gather and the scatter against NumPy. Values are small integers, so every sum is exact."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_axpby as ax
import subnormals
from arrays import (
    FLOATS,
    HALVES,
    INTEGERS,
    assert_identical,
    from_numpy,
    name_of,
    numpy_type,
    to_numpy,
)
from families.gather import indexing
from views import VIEWS, any_view

DTYPES = (*FLOATS, mx.complex64, mx.bool_, *INTEGERS)
MODES = ("fill", "clip")
#: Tiles and strips of a few elements, and every offset in 64 bits.
TINY_LIMITS = {
    "table_cache_bytes": 2048,
    "table_stage_bytes": 512,
    "table_strip_bytes": 4096,
    "thread_grain": 64,
    "max_offset_32": 0,
    "max_grid_width": 3,
}


def small_integers(rng, shape, dtype):
    real, imaginary = rng.integers(-9, 10, (2, *shape))
    if dtype == mx.bool_:
        return from_numpy(real > 6, dtype)
    return from_numpy(real + 1j * imaginary if dtype == mx.complex64 else real, dtype)


def any_indices(rng, shape, length, dtype=mx.int32):
    """Most are in range. The others are just outside it, or have arbitrary bits."""
    near = rng.integers(-length - 1, length + 1, shape).astype(numpy_type(dtype))
    wild = rng.integers(0, 2**64, shape, np.uint64).astype(near.dtype)
    return from_numpy(np.where(rng.random(shape) < 0.05, wild, near), dtype)


def check_both(rng, a, indices, axis, mode="fill", view=lambda values: values):
    table, places = to_numpy(a), to_numpy(indices)
    taken = ax.take_along_axis(a, indices, axis, mode=mode)
    assert_identical(taken, from_numpy(indexing.take(table, places, axis, mode), a.dtype))
    values = view(small_integers(rng, taken.shape, a.dtype))
    sums = from_numpy(indexing.scatter_add(table, places, to_numpy(values), axis, mode), a.dtype)
    assert_identical(ax.scatter_add_along_axis(a, indices, values, axis, mode=mode), sums)
    # Nothing else holds these copies, so the results may take their memory.
    assert_identical(
        ax.take_along_axis(a, mx.where(True, indices, indices), axis, mode=mode), taken
    )
    donated = ax.scatter_add_along_axis(mx.where(True, a, a), indices, values, axis, mode=mode)
    assert_identical(donated, sums)


def check_any_call(backend, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**16)))
    rank = rng.integers(1, 5)
    sides = [1, 2, 3, 4, 8, 12, 33, 64, 150][: 13 - 2 * rank]
    shape, picks = rng.choice(sides, (2, rank)).tolist()
    axis = data.draw(st.sampled_from([*range(-rank, rank), None]))
    if axis is None:
        picks = picks[:1]
    else:
        for other in set(range(rank)) - {axis % rank}:
            picks[other] = shape[other]
            if rng.random() < 0.4:
                (shape if rng.random() < 0.3 else picks)[other] = 1
    dtypes = (*DTYPES, mx.float64) if backend == "cpu" else DTYPES
    a = small_integers(rng, shape, dtypes[rng.integers(len(dtypes))])
    length = a.size if axis is None else shape[axis]
    indices = any_indices(rng, picks, length, INTEGERS[rng.integers(len(INTEGERS))])

    def view(x):
        return data.draw(any_view(x)) if rng.random() < 0.5 else x

    check_both(rng, view(a), view(indices), axis, MODES[rng.integers(2)], view)


@pytest.mark.parametrize("limits", [{}, TINY_LIMITS], ids=["usual", "tiny"])
def test_equal_to_numpy(backend, set_limits, limits):
    set_limits(**limits)

    # A real GPU compiles kernels for nearly every example.
    @settings(max_examples=15 if backend == "gpu" else 120)
    @given(st.data())
    def check(data):
        check_any_call(backend, data)

    check()


#: The shapes of a table and its indices, and the axis. They reach every loop and kernel.
PLANS = {
    "slices in a tile": ((37, 100), (37, 60), 1),
    "few picks of long lanes": ((5, 301), (5, 3), 1),
    "many picks of long lanes": ((3, 300), (3, 1100), 1),
    "histogram": ((70,), (33000,), 0),
    "one table for all": ((1, 80), (30, 44), 1),
    "one order for all": ((30, 80), (1, 80), 1),
    "columns": ((20, 148), (24, 148), 0),
    "ragged columns": ((2, 21, 75), (2, 30, 75), 1),
    "whole rows": ((50, 72), (90, 1), 0),
    "whole rows in batches": ((2, 300, 32), (2, 1100, 1), 1),
    "whole long rows": ((2, 6, 1100), (2, 4, 1), 1),
    "whole ragged rows": ((3, 40, 35), (3, 19, 1), 1),
    "many whole rows": ((300, 32), (2500, 1), 0),
    "flat": ((9, 5, 4), (200,), None),
}


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16, mx.int8, mx.int64], ids=name_of)
def test_every_plan(backend, set_limits, plan, dtype):
    shape, picks, axis = PLANS[plan]
    rng = np.random.default_rng(0)
    a = small_integers(rng, shape, dtype)
    indices = any_indices(rng, picks, a.size if axis is None else shape[axis])
    check_both(rng, a, indices, axis)
    set_limits(**TINY_LIMITS)
    check_both(rng, a, indices, axis)
    if dtype == mx.float32:
        check_both(rng, VIEWS["transposed"](a), indices, axis, "clip", VIEWS["unaligned"])


@pytest.mark.large
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=name_of)
@pytest.mark.parametrize(
    ("shape", "picks", "axis"),
    [
        ((40, 8192), (40, 8192), 1),
        ((9, 50257), (9, 2), 1),
        ((1100, 300), (700, 300), 0),
        ((2000, 256), (1500, 1), 0),
        ((300_000,), (200_000,), 0),
    ],
)
def test_sizes_beyond_the_caches(backend, shape, picks, axis, dtype):
    rng = np.random.default_rng(0)
    check_both(rng, small_integers(rng, shape, dtype), any_indices(rng, picks, shape[axis]), axis)


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_no_index_leaves_the_array(backend, set_limits, dtype):
    """Among them are those whose low bits, or whose product with a stride, would be in range."""
    limits = np.iinfo(numpy_type(dtype))
    edges = [0, 70, *(2**n for n in (7, 8, 15, 16, 29, 30, 31, 32, 61, 62, 63, 64))]
    wanted = {sign * edge + step for edge in edges for sign in (1, -1) for step in (-1, 0, 1)}
    extremes = np.array(sorted(i for i in wanted if limits.min <= i <= limits.max), limits.dtype)
    rng = np.random.default_rng(0)
    a = small_integers(rng, (70, 32), mx.float32)
    for _ in range(2):
        for mode in MODES:
            check_both(rng, a, mx.array(extremes[:, None]), 0, mode)
            check_both(rng, a[:, :2].T, mx.array(extremes[None]), 1, mode)
        set_limits(**TINY_LIMITS)


@pytest.mark.parametrize("dtype", [mx.int8, mx.uint8, mx.int16, mx.uint16], ids=name_of)
def test_axis_longer_than_the_index_type_reaches(backend, dtype):
    limits = np.iinfo(numpy_type(dtype))
    length = 2 * limits.max + 9
    indices = mx.array([limits.min, limits.max], dtype)
    places = [limits.min % length, limits.max]
    for mode in ("fill", "clip", "raise"):
        assert ax.take_along_axis(mx.arange(length), indices, mode=mode).tolist() == places
    sums = ax.scatter_add_along_axis(mx.zeros(length, mx.int32), indices, 1)
    assert set(np.flatnonzero(sums)) == set(places)


def test_empty_axis(backend):
    a, indices = mx.zeros((2, 0)), mx.array([[0, -1, 1, 5]])
    assert ax.take_along_axis(a, indices, fill_value=3).tolist() == [[3] * 4] * 2
    assert ax.take_along_axis(a.T, indices[0], None, fill_value=3).tolist() == [3] * 4
    assert (
        ax.take_along_axis(mx.zeros((0, 8)), indices.T, 0, fill_value=3).tolist() == [[3] * 8] * 4
    )
    assert ax.scatter_add_along_axis(a, indices, 1.0).tolist() == [[], []]
    assert mx.grad(lambda a: ax.take_along_axis(a, indices).sum())(a).tolist() == [[], []]
    gradient = mx.grad(lambda v: ax.scatter_add_along_axis(a, indices, v).sum())(mx.ones((2, 4)))
    assert gradient.tolist() == [[0] * 4] * 2


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16, mx.int8], ids=name_of)
def test_no_indices(backend, dtype):
    a = small_integers(np.random.default_rng(0), (3, 5), dtype).T
    for mode in ("fill", "clip", "raise"):
        indices = mx.zeros((5, 0), mx.int32)
        assert ax.take_along_axis(a, indices, mode=mode).shape == (5, 0)
        assert_identical(ax.scatter_add_along_axis(a, indices, 1, mode=mode), a)


def test_flat_view_of_more_than_2_31_elements(backend):
    a = mx.broadcast_to(mx.arange(2**16), (2**17, 2**16))
    indices = mx.array([2**32 + 5, -2, 2**33, 2**31], mx.int64)
    assert ax.take_along_axis(a, indices, None, fill_value=-1).tolist() == [5, 2**16 - 2, -1, 0]


@pytest.mark.large
def test_offsets_past_2_31(backend):
    """Only the sums are in memory: 2 GB."""
    rows, columns = 2**16 + 1, 2**15
    indices = mx.array([[-1], [3], [rows - 1]])
    zeros = mx.broadcast_to(mx.array(0, mx.uint8), (rows, columns))
    sums = ax.scatter_add_along_axis(zeros, indices, mx.array([[1], [2], [4]], mx.uint8), 0)
    rows_taken = ax.take_along_axis(sums, mx.array([[3], [-2], [-1]]), 0)
    np.testing.assert_array_equal(rows_taken, np.repeat([[2], [0], [5]], columns, 1))
    flat = mx.array([2**31 - 1, 2**31, -1], mx.int64)
    assert ax.take_along_axis(sums, flat, None).tolist() == [0, 5, 5]


def test_nothing_comes_from_outside_a_view(backend):
    assert mx.isnan(ax.take_along_axis(mx.arange(8.0)[:4], mx.array([4, 5]))).all()


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize(("shape", "picks"), [((3,), 1000), ((300, 32), 1500), ((9000,), 40000)])
def test_equal_indices_add_up_in_float32(backend, dtype, shape, picks):
    indices = mx.ones((picks,) + (1,) * (len(shape) - 1), mx.int32)
    gradient = mx.grad(lambda a: ax.take_along_axis(a, indices, 0).sum())(mx.zeros(shape, dtype))
    expected = np.zeros(shape)
    expected[1] = picks
    assert_identical(gradient, from_numpy(expected, dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_gather_keeps_every_bit(backend, dtype):
    word = mx.uint32 if dtype == mx.float32 else mx.uint16
    bits = np.random.default_rng(0).integers(0, 2**32, 2000).astype(numpy_type(word))
    taken = ax.take_along_axis(mx.array(bits).view(dtype), mx.arange(2000)[::-1])
    np.testing.assert_array_equal(taken.view(word), bits[::-1])


@pytest.mark.parametrize("limits", [{}, TINY_LIMITS], ids=["usual", "tiny"])
def test_sums_at_the_ends_of_their_types(backend, set_limits, limits):
    set_limits(**limits)

    def total(start, term, dtype):
        """Of 600 terms in one cell, and of none."""
        a, values = from_numpy([start] * 300, dtype), from_numpy([term] * 600, dtype)
        return ax.scatter_add_along_axis(a, mx.zeros(600, mx.int32), values)[:2]

    assert total(5, 2**32 - 1, mx.uint64).tolist() == [5 + 600 * (2**32 - 1), 5]
    assert total(5, -(2**40) - 3, mx.int64).tolist() == [5 - 600 * (2**40 + 3), 5]
    assert total(1, 255, mx.uint8).tolist() == [(1 + 600 * 255) % 256, 1]
    assert total(False, True, mx.bool_).tolist() == [True, False]
    assert_identical(total(-0.0, -0.0, mx.float32), mx.array([-0.0, -0.0]))
    assert_identical(total(-0.0, 0.0, mx.float32), mx.array([0.0, -0.0]))
    assert_identical(total(np.inf, -np.inf, mx.float32), mx.array([np.nan, np.inf]))
    tiny = 2.0**-149
    summed, left_alone = total(tiny, tiny, mx.float32).view(mx.int32).tolist()
    assert summed in ((601, 0) if subnormals.may_flush else (601,))
    assert left_alone == 1


def test_values_keep_their_precision(backend):
    a, indices = mx.zeros(1, mx.bfloat16), mx.zeros(2, mx.int32)
    assert ax.scatter_add_along_axis(a, indices, mx.array([257.0, -256.0])).item() == 1
    assert ax.scatter_add_along_axis(a - 512, indices, 257).item() == 2
    assert ax.scatter_add_along_axis(a.astype(mx.int64), indices, 2**40).item() == 2**41


@pytest.mark.parametrize("plan", PLANS)
def test_cpu_adds_in_the_order_of_numpy_on_any_threads(set_limits, set_threads, plan):
    shape, picks, axis = PLANS[plan]
    rng = np.random.default_rng(0)
    a = rng.normal(size=shape).astype(np.float32)
    indices = np.array(any_indices(rng, picks, a.size if axis is None else shape[axis]))
    values = rng.normal(size=indexing.take(a, indices, axis).shape).astype(np.float32)
    expected = mx.array(indexing.scatter_add(a, indices, values, axis))
    set_limits(**TINY_LIMITS)
    for threads in (1, 2, 7):
        set_threads(threads)
        assert_identical(ax.scatter_add_along_axis(a, indices, values, axis), expected)
