"""The unary ops over their whole range: every half, sampled float32 and the worst inputs known.

`make accuracy` goes through every float32.
"""

import json
from pathlib import Path

import mlx.core as mx
import mpmath
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, HALVES, assert_as_on_the_cpu, assert_ulps, from_numpy, name_of, to_numpy
from families.map.records_unary import SMOOTH, power
from op_table import OPS
from subnormals import allowing_for_flushed_inputs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WORST = json.loads((Path(__file__).parent / "worst_inputs.json").read_text())
EDGES = [0, 1e-45, 1e-38, 1e-20, 0.5, 1 - 2**-24, 1, 1 + 2**-23, 88.72, 89.4, 103.9, 3e38, np.inf]
STEPS = [op for op in OPS if op.name in ("abs", "ceil", "floor", "round", "sign", "square")]
EXPONENTS = [
    0,
    1,
    2,
    -1,
    -2,
    0.5,
    -0.5,
    7,
    -7,
    0.1,
    1e-10,
    -15.9,
    37.3,
    255,
    2**24,
    2**24 - 1,
    -(2**50),
]
POWERS = [power(f"powf-{p}", float(np.float32(p))) for p in EXPONENTS]


def patterns(op, dtype):
    """Every half. For float32: random bits, random ordinary numbers, edges and the worst known."""
    if dtype in HALVES:
        return mx.arange(1 << 16).astype(mx.uint16).view(dtype)
    rng = np.random.default_rng(0)
    known = [int(word, 16) for words in WORST.get(op.name, {}).values() for word in words]
    words = np.concatenate([rng.integers(0, 1 << 32, 1 << 15), known]).astype(np.uint32)
    ordinary = rng.normal(size=1 << 15) * 2.0 ** rng.integers(-6, 7, 1 << 15)
    edges = np.array([*EDGES, np.nan])
    return from_numpy(np.concatenate([words.view(np.float32), ordinary, edges, -edges]), dtype)


def gradient(op, x):
    return mx.vjp(op.call, [x], [mx.ones_like(x)])[1][0]


@pytest.mark.parametrize("op", SMOOTH + STEPS + POWERS, ids=name_of)
def test_values(backend, op):
    for dtype in FLOATS:
        x = patterns(op, dtype)
        result = to_numpy(op.check([x]))
        expected = op.reference(to_numpy(x))
        zeros = (expected == 0) & (result == 0)
        np.testing.assert_array_equal(np.signbit(result[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("op", SMOOTH + POWERS[1:], ids=name_of)
def test_first_derivatives(backend, op):
    for dtype in FLOATS:
        x = patterns(op, dtype)
        values = to_numpy(x)
        ours = to_numpy(gradient(op, x))
        slope = allowing_for_flushed_inputs(ours, op.slope, values)
        limits = mx.finfo(dtype)
        normal = (np.abs(slope) >= limits.smallest_normal) & (np.abs(slope) <= limits.max)
        inside = ~np.isnan(op.reference(values))
        allowed = op.slope_ulps if dtype == mx.float32 else 1
        kept = normal & inside
        assert_ulps(from_numpy(ours[kept], dtype), slope[kept], allowed, inputs=[values[kept]])
        assert not np.isnan(ours[inside & ~np.isnan(slope)]).any()


@pytest.mark.parametrize("op", SMOOTH + STEPS, ids=name_of)
def test_the_same_bits_as_on_the_cpu(backend, on_cpu, op):
    for dtype in FLOATS:
        x = patterns(op, dtype)
        assert_as_on_the_cpu(op.call(x), on_cpu(op.call, x), x)
        assert_as_on_the_cpu(gradient(op, x), on_cpu(lambda a: gradient(op, a), x), x)


@pytest.mark.parametrize("op", SMOOTH, ids=name_of)
def test_second_derivatives(backend, op):
    sizes = np.concatenate([2.0 ** np.arange(-60, 61, 4), [0.3, 0.9, 1.1, 3, 8, 20, 40, 100]])
    x = from_numpy(np.concatenate([sizes, -sizes]), mx.float32)
    values = to_numpy(x)
    ours = to_numpy(mx.grad(lambda a: gradient(op, a).sum())(x))
    h = 1e-7 * np.minimum(np.abs(values), 1e3)
    below, above = op.slope(values - h), op.slope(values + h)
    expected = (above - below) / ((values + h) - (values - h))
    inside = ~np.isnan(op.reference(values)) & np.isfinite(expected + op.slope(values))
    assert not np.isnan(ours[inside]).any()
    # Where a difference of slopes has digits to spare, and the result is a normal float32.
    usable = np.abs(above - below) > 1e-9 * np.abs(above)
    usable &= (
        inside & (np.abs(expected) > 1e-37) & (np.abs(expected) < 1e38) & (np.abs(values) < 1e6)
    )
    np.testing.assert_allclose(ours[usable], expected[usable], rtol=2e-5)


@pytest.mark.parametrize("name", ["abs", "cos", "cosh", "exp", "sin", "sinh", "tan", "tanh"])
def test_complex_values(backend, name):
    rng = np.random.default_rng(0)
    sizes = [0, 1e-30, 1e-4, 1, np.pi / 2, 10, 44, 87, 89, 1e4, 1e20, 2e38]
    parts = rng.choice(sizes, (2, 1500)) * rng.uniform(0.99, 1.01, (2, 1500))
    parts *= rng.choice([-1, 1], parts.shape)
    z = from_numpy(parts[0] + 1j * parts[1], mx.complex64)
    expected = getattr(np, name)(to_numpy(z))
    finite = np.abs(expected) < 3.4e38
    result = getattr(ax, name)(z)[mx.array(np.flatnonzero(finite))]
    assert_ulps(result, expected[finite], 4, inputs=[to_numpy(z)[finite]])


@pytest.mark.parametrize("x", [1 - 1e-10, -1 + 1e-15, 1e-300, 0.3])
def test_erfinv_in_float64(x):
    with mpmath.workdps(40):
        assert_ulps(ax.erfinv(mx.array(x, mx.float64)), float(mpmath.erfinv(x)), 3)
