"""Random functions under `ax.fuse`, on random views and broadcasts, against float64.

Each value and each cotangent of the reference carries a bound on its error in float32: the error
that its step is allowed, and the most that the errors of its operands can move it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from arrays import FLOATS, HALVES, from_numpy, to_numpy
from families.map.records_unary import NUMPY
from mlx_axpby._families.map.unary import GRADIENT_ULPS, SMOOTH, ULPS
from views import VIEWS

EPS = 2.0**-23
#: For the products of errors, which the bounds leave out.
SLACK = 1.5


@dataclass(frozen=True)
class Step:
    ours: Callable
    value: Callable
    #: One for each operand.
    slopes: tuple
    ulps: float = 0.5
    slope_ulps: float = 2


def smooth(name, library):
    value, slope = (partial(f, NUMPY) for f in (SMOOTH[name].value, SMOOTH[name].slope))
    return Step(getattr(library, name), value, (slope,), ULPS[name], GRADIENT_ULPS[name])


def choice(ours, first):
    """It takes its first operand where `first` holds, and otherwise its second."""
    slopes = (lambda a, b: first(a, b) * 1.0, lambda a, b: ~first(a, b) * 1.0)
    return Step(ours, lambda a, b: np.where(first(a, b), a, b), slopes, 0)


def share(a, b):
    return 1 / (1 + np.exp(b - a))


UNARY = [
    *(smooth(name, library) for name in SMOOTH for library in (mx, ax) if hasattr(library, name)),
    Step(mx.abs, np.abs, (np.sign,), 0),
    Step(mx.floor, np.floor, (np.zeros_like,), 0),
    Step(mx.stop_gradient, np.copy, (np.zeros_like,), 0),
    Step(lambda a: 0.3 - a, lambda a: float(np.float32(0.3)) - a, (lambda a: -1,)),
    Step(lambda a: a**2, np.square, (lambda a: 2 * a,)),
    Step(lambda a: a**1.5, lambda a: a**1.5, (lambda a: 1.5 * a**0.5,), 3, 8),
    Step(
        lambda a: mx.clip(a, -1, 1),
        lambda a: np.clip(a, -1, 1),
        (lambda a: 1.0 * (a > -1) * (a < 1),),
        0,
    ),
]
BINARY = [
    Step(mx.add, np.add, (lambda a, b: 1, lambda a, b: 1)),
    Step(mx.subtract, np.subtract, (lambda a, b: 1, lambda a, b: -1)),
    Step(mx.multiply, np.multiply, (lambda a, b: b, lambda a, b: a)),
    Step(mx.divide, np.divide, (lambda a, b: 1 / b, lambda a, b: -a / b / b)),
    Step(
        lambda a, b: mx.logaddexp(mx.abs(a), b),
        lambda a, b: np.logaddexp(abs(a), b),
        (lambda a, b: np.sign(a) * share(abs(a), b), lambda a, b: share(b, abs(a))),
        4,
        64,
    ),
    choice(mx.maximum, np.greater),
    choice(mx.minimum, np.less),
    choice(lambda a, b: mx.where((a >= 0) & (b < 1), a, b), lambda a, b: (a >= 0) & (b < 1)),
]


def bounded(function, operands, ulps):
    """The result and its error, from pairs of an operand and its error."""
    values = [value for value, _ in operands]
    result = function(*values)
    error = ulps * EPS * np.abs(result) + 1e-37
    for i, (value, off) in enumerate(operands):
        moved = (function(*values[:i], value + d, *values[i + 1 :]) for d in (off, -off))
        error = error + np.maximum(*(np.abs(other - result) for other in moved))
    return result, error


def random_steps(rng, known):
    """Appends to `known`. Most functions fit one kernel, and some need several."""
    steps = []
    for _ in range(rng.choice([3, 8, 20, 90])):
        table, arity = [(UNARY, 1), (BINARY, 2)][rng.integers(2)]
        step = table[rng.integers(len(table))]
        places = [len(known) - 1, int(rng.integers(len(known)))][:arity][:: rng.choice([1, -1])]
        operands = [known[i] for i in places]
        found = [bounded(f, operands, step.ulps) for f in (step.value, *step.slopes)]
        if all(np.all(np.abs(value) < 30) and np.all(error < 1e-3) for value, error in found):
            steps.append((step, places))
            known.append(found[0])
    return steps


def cotangents(steps, known, seeds):
    """Pairs of a cotangent and its error, before any sum over what was broadcast."""
    found = [seeds.get(i, (0, 0)) for i in range(len(known))]
    for result, (step, places) in reversed([*enumerate(steps, len(known) - len(steps))]):
        g, g_error = found[result]
        for place, slope in zip(places, step.slopes, strict=True):
            s, s_error = bounded(slope, [known[i] for i in places], step.slope_ulps)
            total = found[place][0] + g * s
            added = g_error * (np.abs(s) + s_error) + np.abs(g) * s_error
            # The order of the sum is open, so each term may meet each other.
            size = np.abs(found[place][0]) + 4 * np.abs(g * s)
            found[place] = total, found[place][1] + added + EPS * size
    return found


def summed_to(shape, terms, full):
    terms = np.broadcast_to(terms, full)
    terms = terms.sum(tuple(range(len(full) - len(shape))))
    return terms.sum(tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


def assert_within(result, expected, error, what):
    if result.dtype in HALVES:
        limits = mx.finfo(result.dtype)
        error = error + (np.abs(expected) + error + limits.smallest_normal) * limits.eps / 2
    assert result.shape == np.shape(expected), what
    wrong = ~(np.abs(to_numpy(result) - expected) <= SLACK * error)
    assert not np.any(wrong & (np.abs(expected) < 6e4)), what


def check_function(seed):
    rng = np.random.default_rng(seed)
    full = tuple(map(int, rng.choice([1, 2, 5, 17, 32], rng.integers(1, 4))))
    dtype, views = FLOATS[rng.integers(3)], list(VIEWS.values())
    inputs = []
    for _ in range(rng.choice([1, 2, 3, 7])):
        shape = [n if rng.random() < 0.8 else 1 for n in full][rng.choice([0, 0, 1]) :]
        inputs.append(views[rng.integers(len(views))](from_numpy(rng.normal(size=shape), dtype)))
    known = [(to_numpy(a), 0) for a in inputs]
    steps = random_steps(rng, known)
    last = len(known) - 1
    axis = rng.choice([0, -1]) if np.ndim(known[last][0]) and rng.random() < 0.3 else None

    @ax.fuse
    def fused(*values):
        values = list(values)
        for step, places in steps:
            values.append(step.ours(*(values[i] for i in places)))
        return values[last] if axis is None else values[last].sum(int(axis), keepdims=True)

    value, error = known[last]
    shape = np.shape(value)
    if axis is not None:
        error = (error + 4 * EPS * np.abs(value)).sum(axis, keepdims=True)
        value = value.sum(axis, keepdims=True)
    g = from_numpy(rng.normal(size=np.shape(value)), dtype)
    (result,), gradients = mx.vjp(fused, inputs, [g])
    assert result.dtype == dtype
    assert_within(result, value, error, f"seed {seed}")
    seeds = {last: (np.broadcast_to(to_numpy(g), shape), 0)}
    for a, gradient, (terms, off) in zip(
        inputs, gradients, cotangents(steps, known, seeds), strict=False
    ):
        both = np.broadcast_shapes(shape, a.shape)
        exact, bound = (summed_to(a.shape, x, both) for x in (terms, off + 4 * EPS * np.abs(terms)))
        assert_within(gradient, exact, bound, f"seed {seed} (gradient)")
