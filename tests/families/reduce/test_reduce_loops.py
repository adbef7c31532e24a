"""Every loop and every edge of its tiles, with reducers that show a term missed or taken twice."""

import json
import platform

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlx_axpby as ax
from arrays import assert_identical, assert_ulps, from_numpy, to_numpy
from processes import python
from views import VIEWS, any_view

#: Thresholds low enough for small arrays to be cut into parts, then to need no threadgroup merge.
LIMITS = {
    "usual": {},
    "parts": {"min_thread_terms": 1, "min_lane_terms": 8, "reduce_grain": 16, "thread_grain": 64},
    "busy": {"reduce_groups": 2, "max_offset_32": 0, "max_grid_width": 2},
}

SHAPES = [
    *(((700, columns), 0) for columns in [2, 3, 4, 12, 17, 64, 65]),
    *(((rows, 132), 0) for rows in [1, 2, 3, 7, 8, 9, 17, 130]),
    *(((70, length), 1) for length in [2, 3, 4, 20, 64, 128, 129, 131]),
    *(((3, length), 1) for length in [1000, 4099, 8200]),
    ((20, 1031), 0),
    ((67, 129), 0),
    ((261, 136), 0),
    ((5003, 6), 0),
    ((2, 17003), 1),
    ((9, 4200), 0),
    ((1100, 5), 1),
    ((5, 300, 4), 1),
    ((40, 130, 3), 1),
    ((30, 5, 6), 1),
    ((6, 7, 40, 8), (0, 2)),
    ((6, 7, 5, 36), (1, 3)),
    ((3, 5, 1001), None),
]


def sample(shape, dtype):
    return from_numpy(np.random.default_rng(0).integers(-100, 100, shape), dtype)


def check(x, axis):
    values = to_numpy(x).astype(float)
    assert_ulps(ax.sum(x, axis, dtype=mx.float32), values.sum(axis), 0)
    mean, var = ax.moments(x, axis, map=ax.abs, dtype=mx.float32)
    assert_ulps(mean, np.abs(values).mean(axis), 4)
    assert_ulps(var, np.abs(values).var(axis), 8)


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize(
    ("dtype", "view"),
    [(mx.float32, "contiguous"), (mx.bfloat16, "unaligned")],
    ids=["float32", "bfloat16"],
)
def test_shapes(backend, set_limits, limits, dtype, view):
    set_limits(**LIMITS[limits])
    for shape, axis in SHAPES:
        check(VIEWS[view](sample(shape, dtype)), axis)


def test_integers_in_parts(backend, set_limits):
    set_limits(**LIMITS["parts"])
    for shape, axis in [((700, 12), 0), ((700, 3), 0), ((4, 4099), 1), ((4, 4100), 1)]:
        for dtype in [mx.int32, mx.uint32, mx.int64]:
            x = VIEWS["slice" if dtype == mx.uint32 else "contiguous"](sample(shape, dtype) - 101)
            values = to_numpy(x)
            for name in ["sum", "min", "max"]:
                expected = getattr(np, name)(values, axis).astype(values.dtype)
                assert_ulps(getattr(ax, name)(x, axis), expected, 0)
        rare = np.random.default_rng(0).random(shape) < 1 / shape[axis]
        assert_ulps(ax.any(mx.array(rare), axis), rare.any(axis), 0)
        assert_ulps(ax.all(mx.array(~rare), axis), ~rare.any(axis), 0)


def test_ragged_rows_of_two_operands(backend):
    a = sample((6, 1001), mx.float32)
    for b in [a, VIEWS["unaligned"](a), a.astype(mx.bfloat16), a[0], a[:, :1], a[::-1, ::-1]]:
        for pair in [(a, b), (b, a)]:
            assert_ulps(ax.vecdot(*pair), (to_numpy(a) * to_numpy(b)).sum(1), 0)


@given(data=st.data())
def test_any_axes_of_any_view(backend, set_limits, data):
    set_limits(**LIMITS["parts"])
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 4, 8, 13]), min_size=1, max_size=4))
    shape[data.draw(st.integers(0, len(shape) - 1))] *= data.draw(st.sampled_from([1, 11]))
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    check(data.draw(any_view(sample(shape, mx.float32))), axes)


def test_thread_counts_do_not_change_the_bits(set_limits, set_threads):
    set_limits(**LIMITS["parts"])
    for shape, axis in SHAPES:
        x = mx.array(np.random.default_rng(0).standard_normal(shape, np.float32))
        results = []
        for threads in [1, 5]:
            set_threads(threads)
            results.append(mx.stack([f(x, axis) for f in [ax.sum, ax.var, ax.logsumexp]]))
            mx.eval(results)
        assert_identical(*results)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="compares x86's instruction sets")
def test_the_baseline_instruction_set_gives_the_same_bits():
    program = """if True:
        import mlx.core as mx, mlx_axpby as ax
        mx.set_default_device(mx.cpu)
        x = mx.random.normal((300, 210), key=mx.random.key(0))
        functions = [ax.sum, ax.prod, ax.min, ax.max, ax.var, ax.logsumexp]
        print([f(a, axis).view(mx.uint32).tolist()
               for f in functions for a in [x, (99 * x).astype(mx.int32)] for axis in [0, 1]])
    """
    best, baseline = (python("-c", program, AXPBY_CPU_ISA=isa).stdout for isa in ["", "baseline"])
    assert json.loads(best) == json.loads(baseline)
