"""Random graphs of our ops, views and transforms against NumPy in float64.

A node takes an earlier node, moves it into its op's range, views it and applies the op. The move is
a shift and a scale by constants, so errors and derivatives pass through the whole graph.
"""

from dataclasses import dataclass

import mlx.core as mx
import numpy as np

import mlx_axpby as ax
import record
from arrays import from_numpy, to_numpy
from op_table import OPS

SIDES = [1, 2, 3, 4, 7, 16, 33]
MOST_ELEMENTS = 20000
TOLERANCE = 3e-4
CANDIDATES = [op for op in OPS if op.differentiable and mx.float32 in op.dtypes]


def random_view(rng, shape):
    """A function of an array of either library."""
    order = [int(axis) for axis in rng.permutation(len(shape))]
    slices = [slice(None)] * 3 + [slice(None, None, -1), slice(None, None, 2), slice(-5, None)]
    window = tuple(slices[i] for i in rng.integers(len(slices), size=len(shape)))
    repeats = (int(rng.choice(SIDES)),) if len(shape) < 3 and rng.random() < 0.3 else ()

    def view(a, library):
        a = a.transpose(order)[window] if order else a
        return library.broadcast_to(a, (*repeats, *a.shape))

    return view


@dataclass
class Node:
    op: record.Op
    source: int
    scale: float
    shift: mx.array
    view: object
    others: list

    def ours(self, values):
        moved = ax.axpby(values[self.source], self.shift, self.scale, 1)
        return self.op.call(self.view(moved, mx), *self.others)

    def reference(self, values):
        moved = self.scale * values[self.source] + to_numpy(self.shift)
        return np.asarray(self.op.reference(self.view(moved, np), *map(to_numpy, self.others)))


def random_node(rng, values):
    """None if the op cannot take the view."""
    op = CANDIDATES[rng.integers(len(CANDIDATES))]
    source = int(rng.integers(max(len(values) - 2, 0), len(values)))
    before = values[source]
    view = random_view(rng, before.shape)
    shape = view(before, np).shape
    if not op.takes(shape) or np.prod(shape) > MOST_ELEMENTS or not op.takes(before.shape):
        return None
    wanted = np.asarray(op.inputs[0].draw(rng, before.shape))
    first, *others = op.sample(shape, mx.float32, rng.integers(1 << 30))
    if wanted.shape != before.shape or first.shape != shape or first.dtype != mx.float32:
        return None
    scale = float(np.float32(1 / max(np.abs(before).max(), 1)))
    return Node(op, source, scale, from_numpy(wanted - scale * before, mx.float32), view, others)


def run(nodes, x, method):
    values = [x]
    for node in nodes:
        values.append(getattr(node, method)(values))
    return values[1:]


def assert_close(ours, expected, what, least=1):
    size = max(np.abs(expected).max(), least)
    np.testing.assert_allclose(to_numpy(ours), expected, 0, TOLERANCE * size, False, what)


def check_graph(seed):
    rng = np.random.default_rng(seed)
    x = from_numpy(rng.normal(size=rng.choice(SIDES[:-1], rng.integers(1, 4))), mx.float32)
    nodes, values = [], [to_numpy(x)]
    for _ in range(rng.integers(2, 9)):
        node = random_node(rng, values)
        value = node and node.reference(values)
        # Leave out results that are not finite, or always 0 as the deviation of one value is.
        if node and value.size and 0 < np.abs(value).max() < 1e6:
            nodes.append(node)
            values.append(value)
    if not nodes:
        return "no op gave a finite result"
    what = f"seed {seed}: " + ", ".join(node.op.name for node in nodes)

    def graph(a):
        return run(nodes, a, "ours")

    def mapped(a):
        return [result[1] for result in mx.vmap(graph, a.ndim)(mx.stack([a, a], -1))]

    function = [graph, mapped, mx.checkpoint(graph), mx.compile(graph)][rng.integers(4)]
    u = from_numpy(rng.uniform(-1, 1, x.shape), mx.float32)
    h = 1e-7
    above, below = (run(nodes, values[0] + s * to_numpy(u), "reference") for s in (h, -h))
    slopes = [(a - b) / (2 * h) for a, b in zip(above, below, strict=True)]

    results, tangents = mx.jvp(function, [x], [u])
    for result, value, tangent, slope in zip(results, values[1:], tangents, slopes, strict=True):
        assert_close(result, value, what)
        assert_close(tangent, slope, what + " (jvp)", np.abs(value).max() + 1)
    cotangents = [from_numpy(rng.uniform(-1, 1, a.shape), mx.float32) for a in results]
    (gradient,) = mx.vjp(function, [x], cotangents)[1]
    terms = np.concatenate(
        [(to_numpy(g) * s).ravel() for g, s in zip(cotangents, slopes, strict=True)]
    )
    assert_close((gradient * u).sum(), terms.sum(), what + " (vjp)", np.linalg.norm(terms) * 4 + 1)
    return None
