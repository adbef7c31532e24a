"""What reductions give: accuracy, special values and integers."""

import itertools
import math

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
import subnormals
from arrays import HALVES, INTEGERS, assert_identical, assert_ulps, from_numpy, name_of, to_numpy
from families.reduce.terms import NAMES, random
from processes import ROOT, python

INF, NAN = math.inf, math.nan
EPSILON = 2.0**-23


def layouts(column):
    """The same terms down a few columns, down many, and along rows, each with its axis."""
    column = mx.array(column) if isinstance(column, list) else column
    for count in [1, 3, 4, 80]:
        matrix = mx.contiguous(mx.broadcast_to(column[:, None], (column.size, count)))
        yield matrix, 0
    yield mx.contiguous(matrix[:, :5].T), 1


def assert_everywhere(function, column, expected, ulps=1):
    for x, axis in layouts(column):
        result = function(x, axis)
        assert_ulps(result, np.full(result.shape, expected), ulps)


def spread_out(values, filler):
    """The values alone, then far apart among fillers, so that they meet only in a merge."""
    yield list(values)
    for order in [values, values[::-1]]:
        yield [*itertools.chain(*([value] + [filler] * 150 for value in order))]


@pytest.fixture
def many_parts(set_limits):
    set_limits(min_thread_terms=1, min_lane_terms=8, reduce_grain=16)


@pytest.mark.large
@pytest.mark.parametrize(
    ("function", "shape", "value", "dtype", "expected"),
    [
        (ax.mean, (2**25, 2), 1, mx.float32, 1),
        (ax.sum, (10**6, 4), 0.1, mx.float32, 1e6 * float(np.float32(0.1))),
        (ax.mean, (70000, 4), 1, mx.float16, 1),
        (ax.mean, (500000, 64), 0.1, mx.bfloat16, 0.10009765625),
        (ax.var, (70000, 4), 60000.0, mx.float16, 0),
        (ax.logsumexp, (2**25, 2), 0.3, mx.float32, 0.3 + 25 * math.log(2)),
        (ax.prod, (10**6, 4), 1 + EPSILON, mx.float32, (1 + EPSILON) ** 10**6),
    ],
)
def test_accumulators_do_not_stall(backend, function, shape, value, dtype, expected):
    x = mx.contiguous(mx.full(shape, value, dtype))
    assert_ulps(function(x, 0), np.full(shape[1], expected), 1)


@pytest.mark.large
@pytest.mark.parametrize("value", [0.1, 1 / 3, 0.7])
def test_a_sum_of_2_to_the_27_terms(backend, value):
    x = mx.broadcast_to(mx.full(1 << 13, value) + 0, (1 << 14, 1 << 13))
    exact = float(np.float32(value)) * 2**27
    assert abs(ax.sum(x).item() - exact) <= 4 * EPSILON * exact


@pytest.mark.large
def test_more_than_2_to_the_31_elements(backend):
    x = mx.broadcast_to(mx.arange(4096.0), (2**19 + 1, 4096))
    assert_ulps(ax.sum(x), (2**19 + 1) * 4095 * 2048.0, 1)


@pytest.mark.large
@pytest.mark.parametrize("columns", [1, 4, 7, 64, 1000, 1 << 15])
def test_accuracy_of_long_columns_and_rows(backend, columns):
    values = random((1 << 21) // columns, columns)
    offset = values + np.float32(1e4)
    for axis in [0, 1]:
        for x in [values, np.abs(values)]:
            error = to_numpy(ax.sum(mx.array(x), axis)) - x.sum(axis, float)
            assert (np.abs(error) <= 4 * EPSILON * np.abs(x).sum(axis, float)).all()
        mean, var = ax.moments(mx.array(offset), axis)
        assert_ulps(mean, offset.mean(axis, float), 1)
        assert_ulps(var, offset.var(axis, float), 8)


def test_variance_of_awkward_data(backend, many_parts):
    noise = random(3000)
    outlier_first = np.r_[1e6, noise]
    for values in [noise + 1e4, noise * 1e-15, np.arange(3000) + 1e6, outlier_first, [3e38] * 50]:
        x = from_numpy(values, mx.float32)
        assert_everywhere(ax.var, x, to_numpy(x).var(), 4)
    assert_everywhere(ax.std, [0.1] * 1000, 0, 0)


def test_logsumexp_keeps_small_terms_and_takes_large_ones(backend, many_parts):
    for values in spread_out([0.0, -20.0], -INF):
        assert_everywhere(ax.logsumexp, values, math.log1p(math.exp(-20)), 3)
    for top in [1e4, -1e4, 3e38, -3e38]:
        assert_everywhere(ax.logsumexp, [top] * 9, float(np.float32(top)) + math.log(9))
    creeping = from_numpy(np.linspace(-8.02, -8, 4000), mx.float32)
    assert_everywhere(ax.logsumexp, creeping, np.logaddexp.reduce(to_numpy(creeping)), 8)


@pytest.mark.parametrize(
    ("function", "filler", "rows"),
    [
        (ax.sum, 1.0, [([INF, 1], INF), ([-INF, 1], -INF), ([INF, -INF], NAN), ([NAN, 1], NAN)]),
        (ax.sum, 0.0, [([3e38, 3e38], INF), ([2.0**-149] * 2, 2.0**-148)]),
        (ax.max, -INF, [([-INF], -INF), ([NAN, INF], NAN), ([1, NAN, 2], NAN), ([-3, -2], -2)]),
        (ax.min, INF, [([INF], INF), ([NAN, -INF], NAN), ([1, NAN, 2], NAN), ([3, 2], 2)]),
        (ax.var, 1.0, [([INF, 1], NAN), ([NAN, 1], NAN), ([1e30, -1e30], INF)]),
        (lambda *a: ax.moments(*a)[0], 1.0, [([INF, 1], INF), ([INF, -INF], NAN), ([NAN], NAN)]),
        (ax.logsumexp, -INF, [([-INF], -INF), ([INF, 1], INF), ([INF, INF], INF), ([5], 5)]),
        (ax.logsumexp, 0.0, [([NAN, INF], NAN), ([NAN, -INF], NAN), ([1, NAN], NAN)]),
        (ax.prod, 1.0, [([0, INF], NAN), ([-2, INF], -INF), ([NAN, 0], NAN), ([3e38, 3e38, 0], 0)]),
        (
            ax.prod,
            1.0,
            [([2.0**120] * 2 + [2.0**-119] * 2, 4), ([1e30] * 2, INF), ([1e-30] * 2, 0)],
        ),
        (ax.any, -0.0, [([0, NAN], True), ([0, 0], False), ([0, 2.0**-149], True)]),
        (ax.all, NAN, [([1, -0.0], False), ([INF, -1], True)]),
    ],
)
def test_special_values(backend, many_parts, function, filler, rows):
    for values, expected in rows:
        for column in spread_out([float(x) for x in values], filler):
            assert_everywhere(function, column, expected, 0)


def test_subnormal_factors(backend, many_parts):
    for column in spread_out([2.0**100] * 3 + [2.0**-149] * 2, 1.0):
        for x, axis in layouts(column):
            assert {*ax.prod(x, axis).tolist()} in ([{4}, {0}] if subnormals.may_flush else [{4}])


def test_a_product_keeps_the_sign_of_zero(backend):
    assert_identical(ax.prod(mx.array([[-2.0, -2.0], [0.0, -0.0]]), 0), mx.array([-0.0, 0.0]))


def test_empty_slices(backend):
    expected = [0, NAN, 1, None, None, True, False, NAN, NAN, -INF]
    for name, value in zip(NAMES, expected, strict=True):
        function = getattr(ax, name)
        assert function(mx.zeros((0, 3)), 1).shape == (0,)
        if value is not None:
            assert_ulps(function(mx.zeros((2, 0, 3)), 1), np.full((2, 3), value), 0)
            assert_ulps(function(mx.zeros(0, mx.int8)), value, 0)
    for name in ["min", "max"]:
        with pytest.raises(
            ValueError, match=rf"^\[{name}\] a of shape \(0, 3\) is empty along axis 0"
        ):
            getattr(ax, name)(mx.zeros((0, 3)), 0)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_half_results_are_float32_results_rounded_once(backend, dtype):
    x = from_numpy(random(300, 24) / 8 + 1, dtype)
    for name in {*NAMES} - {"all", "any"}:
        function = getattr(ax, name)
        wide = function(x, 0, dtype=mx.float32)
        assert wide.dtype == mx.float32
        assert_identical(function(x, 0), wide.astype(dtype))
        assert_ulps(wide, to_numpy(function(x.astype(mx.float32), 0)), 2)


def test_half_intermediates_do_not_overflow(backend):
    x = mx.array([60000, 60000, -60000], mx.float16)
    assert ax.sum(x).item() == 60000
    assert ax.mean(x, map=ax.abs).item() == 60000
    assert ax.std(mx.array([1000, -1000], mx.float16)).item() == 1000
    assert ax.prod(mx.array([1024, 1024, 2**-10], mx.float16)).item() == 1024
    assert ax.vecdot(x[1:], x[:2]).item() == 0
    assert ax.sum(x[:1], map=ax.square, dtype=mx.float32).item() == 3.6e9


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_integers_over_their_whole_range(backend, many_parts, dtype):
    kind = np.dtype(name_of(dtype))
    values = (
        np.random.default_rng(0).integers(0, 256, (330, 8 * kind.itemsize), np.uint8).view(kind) | 1
    )
    values[:, 0] = np.iinfo(kind).min
    values[:, 1] = np.iinfo(kind).max
    x = mx.array(values)
    for name, axis in itertools.product(["sum", "prod", "min", "max", "all", "any"], [0, 1, None]):
        result = getattr(ax, name)(x, axis)
        assert result.dtype == getattr(mx, name)(x, axis).dtype
        assert_ulps(result, getattr(np, name)(values, axis).astype(name_of(result.dtype)), 0)
    assert_ulps(ax.mean(x, 0), values.mean(0, float), 4, np.abs(values.astype(float)).mean(0))


def test_integers_do_not_wrap_on_the_way_to_a_wider_result(backend):
    big = mx.array([2**30, 2**30], mx.int32)
    assert ax.mean(big).item() == 2**30
    assert ax.sum(big).item() == -(2**31)
    assert ax.sum(big, dtype=mx.float32).item() == 2**31
    small = mx.array([100, -128], mx.int8)
    assert ax.sum(small, map=ax.square).item() == ax.vecdot(small, small).item() == 26384
    assert ax.mean(small, map=ax.abs).item() == 114


@pytest.mark.large
def test_counting_zeros_is_exact(backend):
    count = ax.sum(
        mx.broadcast_to(mx.array([0.0, -0.0, 0.0, NAN]), (2**23 + 1, 4)), map=ax.logical_not
    )
    assert (count.dtype, count.item()) == (mx.int32, 3 * (2**23 + 1))


@pytest.mark.large
@pytest.mark.parametrize("shape", [(1 << 20, 4), (2048, 2048), (600, 7000)])
def test_no_temporary(backend, shape):
    x = mx.contiguous(mx.ones(shape, mx.bfloat16))
    mx.eval(x)
    calls = [
        lambda: ax.mean(x, 0, map=ax.abs),
        lambda: ax.moments(x.T, 1, map=ax.exp),
        lambda: ax.vecdot(x, x[::-1], 0),
    ]
    for call in calls:
        mx.synchronize()
        mx.reset_peak_memory()
        before = mx.get_active_memory()
        mx.eval(call())
        assert mx.get_peak_memory() - before < 0.05 * x.nbytes


def test_the_calibration_example():
    script = ROOT / "examples/calibrate_activations.py"
    rows = python(script, "--sequences", 4, "--width", 16).stdout.splitlines()[2:]
    our_errors = [float(row.split()[-5]) for row in rows]
    assert len(our_errors) == 6
    assert max(our_errors) < 1e-6
