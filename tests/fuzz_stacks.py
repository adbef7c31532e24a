"""Random stacks of up to three transforms over each record of the op table, run on two sizes.

The oracle is the record's float64 reference, in Python loops and finite differences. It gives the
sum of a function's outputs times any weights, so that a gradient costs it two calls and not two for
each element.
"""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from arrays import from_numpy, to_numpy
from masked import MASKED
from op_table import EXACT_OPS
from views import VIEWS

SMOOTH = (mx.float32, mx.complex64)
SIDES = [0, 1, 1, 2, 2, 2, 3, 3, 5]
LAYOUTS = [view for name, view in VIEWS.items() if "repeated" not in name]
#: Of a finite difference, by the number of them in the stack.
STEPS = [0, 1e-6, 1e-4, 1e-3]
TOLERANCE = 2e-4

#: What MLX cannot do with a checkpoint, whatever is inside it; and a vmap over the addend alone of
#: an addmm, which is in the jvp of a product.
NOT_IN_MLX = re.compile(
    r"Not implemented for Depends|(CustomTransforms|Depends) cannot infer|^\[addmm\] input c"
)
#: Graphs that cannot follow a new shape: prod's second derivative, and MLX's own vmap and jvp of
#: the additions that its vjp puts in. The last keep a shape, which the next of our ops refuses.
ONE_SHAPE_ONLY = re.compile(
    r"^\[(prod\] Its second|reshape\]|Broadcast\]|broadcast_shapes\])|A tangent has shape"
)


@dataclass(frozen=True)
class Size:
    shape: tuple[int, ...]
    #: For the vmap at each depth.
    batches: tuple[int, ...]


@dataclass(frozen=True)
class Function:
    name: str
    ours: Callable
    #: From NumPy inputs, a weight for each output and a step: the weighted sum of the outputs.
    oracle: Callable
    #: From a generator and a Size: the inputs, and an array like each output.
    sample: Callable
    order: int = 0


def noise_like(rng, a, poisoned=False):
    """With `poisoned`, it is not finite wherever `a` is not."""
    real, imaginary = rng.uniform(-1, 1, (2, *a.shape))
    values = real + 1j * imaginary if a.dtype == mx.complex64 else real
    if poisoned:
        values = np.where(np.isfinite(to_numpy(a)), values, to_numpy(a))
    return from_numpy(values, a.dtype if a.dtype in SMOOTH else mx.float32)


def plain(rng, op):
    dtype = rng.choice([d for d in op.dtypes if d in SMOOTH] or op.dtypes[:1])
    # Twice on the same inputs, for mx.compile to merge.
    twice = op.differentiable and rng.random() < 0.3
    # An input that nothing else holds may be overwritten.
    fresh = op.differentiable and rng.random() < 0.3

    def ours(first, *others):
        inputs = [ax.affine(first) if fresh else first, *others]
        return [ax.vecdot(op.call(*inputs), op.call(*inputs), ()) if twice else op.call(*inputs)]

    def oracle(inputs, weights, _):
        result = np.asarray(op.reference(*inputs))
        return (np.conj(weights[0]) * (np.abs(result) ** 2 if twice else result)).sum().real

    def sample(rng, size):
        inputs = op.sample(size.shape, dtype, rng.integers(1 << 30))
        shape = np.shape(op.reference(*map(to_numpy, inputs)))
        return inputs, [from_numpy(np.zeros(shape), op.call(*inputs).dtype)]

    return Function(f"{op.name}{' twice' * twice}, {dtype}", ours, oracle, sample)


def some(rng, choices):
    """At least one, in order."""
    chosen = [choice for choice in choices if rng.random() < 0.6]
    return chosen or [choices[rng.integers(len(choices))]]


class Derivative:
    """Of `f`, by some of its float inputs."""

    def __init__(self, rng, f, inputs):
        self.f, self.count = f, len(inputs)
        self.moving = some(rng, [i for i, a in enumerate(inputs) if a.dtype in SMOOTH])

    def partial(self, inputs):
        def function(*moved):
            given = dict(zip(self.moving, moved, strict=True))
            return self.f.ours(*(given.get(i, a) for i, a in enumerate(inputs[: self.count])))

        return function, [inputs[i] for i in self.moving], inputs[self.count :]

    def slope(self, inputs, directions, weights, step):
        def at(distance):
            moved = list(inputs[: self.count])
            for i, u in zip(self.moving, directions, strict=True):
                moved[i] = moved[i] + distance * np.where(np.isfinite(u), u, 0)
            return self.f.oracle(moved, weights, step)

        return (at(step) - at(-step)) / (2 * step)


def vjp(rng, f, inputs, outputs, _):
    """It takes a cotangent for each output that it uses."""
    d, used = Derivative(rng, f, inputs), some(rng, range(len(outputs)))

    def ours(*inputs):
        function, primals, cotangents = d.partial(inputs)

        def of_used(*moved):
            return [out for i, out in enumerate(function(*moved)) if i in used]

        return mx.vjp(of_used, primals, cotangents)[1]

    def oracle(inputs, weights, step):
        given = dict(zip(used, inputs[d.count :], strict=True))
        return d.slope(inputs, weights, [given.get(i, 0.0) for i in range(len(outputs))], step)

    def sample(rng, size):
        inputs, outputs = f.sample(rng, size)
        return inputs + [noise_like(rng, outputs[i]) for i in used], [inputs[i] for i in d.moving]

    return Function(f"vjp{d.moving}{used}({f.name})", ours, oracle, sample, f.order + 1)


def jvp(rng, f, inputs, *_):
    d = Derivative(rng, f, inputs)

    def oracle(inputs, weights, step):
        return d.slope(inputs, inputs[d.count :], weights, step)

    def sample(rng, size):
        inputs, outputs = f.sample(rng, size)
        return inputs + [noise_like(rng, inputs[i], poisoned=True) for i in d.moving], outputs

    def ours(*inputs):
        return mx.jvp(*d.partial(inputs))[1]

    return Function(f"jvp{d.moving}({f.name})", ours, oracle, sample, f.order + 1)


def vmap(rng, f, inputs, outputs, depth, follows_batch=False):
    mapped = some(rng, range(len(inputs)))
    axes = [int(rng.integers(a.ndim + 1)) if i in mapped else None for i, a in enumerate(inputs)]
    out_axes = [int(rng.integers(a.ndim + 1)) for a in outputs]

    def pick(arrays, axes, i):
        pairs = zip(arrays, axes, strict=True)
        return [a if axis is None or np.ndim(a) == 0 else np.take(a, i, axis) for a, axis in pairs]

    def oracle(inputs, weights, step):
        batch = inputs[mapped[0]].shape[axes[mapped[0]]]
        return sum(
            f.oracle(pick(inputs, axes, i), pick(weights, out_axes, i), step) for i in range(batch)
        )

    def sample(rng, size):
        batch = size.batches[depth]

        def stack(arrays, axis):
            if axis is None:
                return arrays[0]
            stacked = np.stack([to_numpy(a) for a in arrays], axis)
            return from_numpy(np.take(stacked, np.arange(batch), axis), arrays[0].dtype)

        inputs, outputs = zip(*(f.sample(rng, size) for _ in range(max(batch, 1))), strict=True)
        return (
            list(map(stack, zip(*inputs, strict=True), axes)),
            list(map(stack, zip(*outputs, strict=True), out_axes)),
        )

    def of_sample(*inputs):
        results = f.ours(*inputs)
        if not follows_batch:
            return tuple(results)
        # MLX repeats an output that depends on no mapped input for the first batch that it saw.
        tie = ax.any(inputs[mapped[0]])
        return tuple(ax.axpby(a, tie, 1, 0) if a.dtype in SMOOTH else a for a in results)

    function = mx.vmap(of_sample, tuple(axes), tuple(out_axes))
    return Function(f"vmap{axes}{out_axes}({f.name})", function, oracle, sample, f.order)


def wrapper(name, transform):
    return lambda _, f, *__: replace(f, name=f"{name}({f.name})", ours=transform(f.ours))


checkpoint = wrapper("checkpoint", mx.checkpoint)
compiled = wrapper("compile", mx.compile)
shapeless = wrapper("shapeless", lambda function: mx.compile(function, shapeless=True))


def random_size(rng, op, ndim):
    while True:
        shape, batches = (tuple(map(int, rng.choice(SIDES, n))) for n in (ndim, 3))
        # Empty arrays hide most faults, so they get fewer turns.
        if op.takes(shape) and (0 not in shape + batches or rng.random() < 0.3):
            return Size(shape, batches)


def random_stack(rng, op, size):
    f = plain(rng, op)
    inner = [vmap] * 4 + [vjp, vjp, vjp, jvp, jvp] * op.differentiable + [checkpoint, compiled]
    layers = [inner[i] for i in rng.integers(len(inner), size=rng.choice([1, 2, 2, 3, 3, 3]))]
    # Inside another transform, mx.compile does nothing.
    layers[-1] = [layers[-1], layers[-1], compiled, shapeless, shapeless][rng.integers(5)]
    if layers[-1] is shapeless and not op.follows_shapes:
        layers[-1] = compiled
    # MLX drops the second derivatives of a checkpoint's jvp, whatever is inside it.
    if layers in ([checkpoint, jvp, jvp], [checkpoint, jvp, vjp]):
        layers = layers[1:]
    for depth, layer in enumerate(layers):
        options = {"follows_batch": f.order > 0} if (layer, layers[-1]) == (vmap, shapeless) else {}
        f = layer(rng, f, *f.sample(rng, size), depth, **options)
    return f


def in_any_layout(rng, arrays):
    return [LAYOUTS[rng.integers(len(LAYOUTS))](a) if rng.random() < 0.4 else a for a in arrays]


def in_float64(f, inputs, weights):
    with mx.stream(mx.cpu):
        results = f.ours(*(a.astype(mx.float64) if a.dtype == mx.float32 else a for a in inputs))
    return sum((np.conj(w) * to_numpy(a)).sum().real for w, a in zip(weights, results, strict=True))


def compare(rng, f, size):
    """Returns why it could not be judged, if so."""
    inputs, like = f.sample(rng, size)
    results = f.ours(*in_any_layout(rng, inputs))
    graph = io.StringIO()
    mx.export_to_dot(graph, *results)
    mx.eval(results)
    stale = [a.shape for a in results] != [a.shape for a in like]
    if stale and f.name.startswith("shapeless(jvp") and '"Broadcast"' in graph.getvalue():
        return "MLX's jvp of an addition keeps a shape"
    assert [(a.shape, a.dtype) for a in results] == [(a.shape, a.dtype) for a in like]
    values = list(map(to_numpy, inputs))
    for _ in range(2):
        weights = [to_numpy(noise_like(rng, a)) for a in like]
        expected, coarser = (f.oracle(values, weights, STEPS[f.order] * k) for k in (1, 1.7))
        terms = [np.conj(w) * to_numpy(a) for w, a in zip(weights, results, strict=True)]
        allowed = TOLERANCE * (1 + abs(expected) + sum(np.nansum(np.abs(t)) for t in terms))
        found = sum(t.sum().real for t in terms)
        if np.isnan(expected) and any(a.size == 0 for a in inputs):  # as for the mean of nothing
            assert np.isnan(found) or not any(a.size for a in results), found
            continue
        if not abs(expected - coarser) <= allowed / 4:
            return "at a kink, or not finite"
        # A third derivative may cancel: that of the std of two close numbers is 0.
        if f.order == 3 and allowed < abs(found - expected) < 100 * allowed:
            found = in_float64(f, inputs, weights)
        assert abs(found - expected) <= allowed < np.inf, (found, expected)
    return None


def refuses_a_mismatch(rng, op, sizes):
    """Compiled shapeless, an op must refuse the inputs that it refuses when it is called."""
    first, second = (op.sample(size.shape, op.dtypes[0]) for size in sizes)
    mixed = [pair[rng.integers(2)] for pair in zip(first, second, strict=True)]
    function = mx.compile(lambda *inputs: op.call(*inputs), shapeless=True)
    mx.eval(function(*first))

    def outcome(call):
        try:
            result = call(*mixed)
        except ValueError:
            return "refused"
        mx.eval(result)
        return result.shape

    assert outcome(function) == outcome(op.call), [a.shape for a in mixed]


def record_for(seed):
    return (
        MASKED[seed // 4 % len(MASKED)]
        if seed % 4 == 0
        else EXACT_OPS[(seed - seed // 4) % len(EXACT_OPS)]
    )


def check_stack(seed, among=None):
    """Returns why the stack could not be judged, if so."""
    rng = np.random.default_rng(seed)
    op = among[seed % len(among)] if among else record_for(seed)
    ndim = int(rng.integers(op.min_ndim, max(op.min_ndim, 3) + 1))
    sizes = [random_size(rng, op, ndim) for _ in range(2)]
    f = random_stack(rng, op, sizes[0])
    try:
        if len(op.inputs) > 1 and op.follows_shapes and rng.random() < 0.3:
            refuses_a_mismatch(rng, op, sizes)
        first, second = (compare(rng, f, size) for size in sizes)
    except Exception as error:
        if isinstance(error, ValueError) and NOT_IN_MLX.search(str(error)):
            return "MLX cannot transform its own ops so"
        if (
            isinstance(error, ValueError)
            and "shapeless" in f.name
            and ONE_SHAPE_ONLY.search(str(error))
        ):
            return "refused for a new shape"
        raise AssertionError(f"seed {seed}: {f.name} on {sizes}: {error!r}") from error
    return first or second
