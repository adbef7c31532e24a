"""Checks on the model itself that a row's losses do not depend on how it is batched.

A small batch is run, to see whether a row's logits follow its neighbours. But rounding can hide a
weak effect, and some begin only at a position or a length that would be costly to run. So the lazy
graph is read too, at the greatest length, which evaluates nothing.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module

from mlx_axpby import _ext
from mlx_axpby._info import on_gpu
from mlx_axpby._joined import Mixers, mixing_by
from mlx_axpby._patch.swap import dtype_of
from mlx_axpby.lm._batching.batches import indices_of, rows_apart, starts_of
from mlx_axpby.lm._batching.shapes import Shape, Way
from mlx_axpby.lm._dropout import dropouts_of
from mlx_axpby.lm._model import named_arrays

#: Lengths to trace. mlx-lm sorts the tokens of experts from 64 on, which makes another graph.
USUAL = 64
TINY = 3
#: They mix positions, and keep their number.
MIXERS = ("Convolution", "Cum", "Scan", "ScaledDotProductAttention", "CustomKernel", "GatedDelta")
ROPES = ("RoPE", "Rope")  # MLX's, and ours with any norm before it
#: Rope is relative only if nothing but these or a head's factor comes between it and attention.
KEEP_ANGLES = {
    *("AsType", "Broadcast", "Concatenate", "Contiguous", "Copy", "ExpandDims", "Flatten"),
    *("Reshape", "Slice", "SliceUpdate", "Split", "Squeeze", "Transpose", "Unflatten"),
}
PADS = {"Concatenate", "Pad"}
FACTORS = {"Multiply", "Norm", "RMSNorm"}
#: Their settings are no arrays, and a model may derive them from the length.
WITH_SETTINGS = (*ROPES, "ScaledDotProductAttention")
EXPERTS = {"GatherMM", "GatherQMM", "GroupedMatmul"}

#: The row in the middle is the one that is watched.
LENGTHS = (21, 13, 6)
SHAPES = {Way.JOINED: Shape(40, 40, ((3, 24),), True), Way.PADDED: Shape(72, 72, ((3, 24),))}
#: Of the logits. CUDA multiplies float32 in 10 bits.
GPU_ERROR = 0.03


@dataclass
class Trace:
    """What a forward pass of one length is made from."""

    length: int
    #: The id of the input.
    tokens: int
    nodes: list[tuple[mx.array, int, str, list[int]]]
    ops: set[str] = field(default_factory=set)
    #: The arrays that it reads, by their ids.
    constants: dict[int, mx.array] = field(default_factory=dict)
    #: One node for each of its different settings.
    settings: list[mx.array] = field(default_factory=list)

    def reads_only_what(self, other: "Trace") -> bool:
        def values(one: Trace, two: Trace) -> set[Any]:
            own = (a for key, a in one.constants.items() if key not in two.constants)
            return {(a.shape, str(a.tolist())) for a in own if not _has_axis_of(a, one.length)}

        return values(self, other) <= values(other, self) and all(
            any(_ext._same_op(a, b) for b in other.settings) for a in self.settings
        )


class _Unmixed(Mixers):
    """Each reads what the real one would, and mixes no positions.

    Labels mark the arrays that only it may take: rotated ones, and those padded on the left.
    """

    def attend(self, q: mx.array, k: mx.array, v: mx.array, **options: Any) -> mx.array:
        q, k = (_ext._with_label(a, 1) for a in (q, k))
        sums = [a.sum((1, 3), keepdims=True) for a in (k, v)]
        factor = q.sum(3, keepdims=True) * sums[0] * sums[1] * options["scale"]
        return mx.broadcast_to(factor, (*q.shape[:3], v.shape[3]))

    def recur(self, *arrays: Any) -> list[mx.array]:
        *of_tokens, state = arrays
        sums = [a.flatten(2).sum(2) for a in of_tokens]
        return [arrays[2] * mx.stack(sums).sum(0)[..., None, None].astype(arrays[2].dtype), state]

    def convolve(self, x: mx.array, weight: mx.array) -> mx.array:
        return _ext._with_label(x, 1)[:, weight.shape[1] - 1 :] * weight[:, 0, 0]


def _trace(model: Module, length: int) -> Trace:
    mx.eval(model.state)  # Gemma 3n changes its own at each call
    tokens = mx.array(np.zeros((1, length), np.int32))
    with mixing_by(_Unmixed()):
        found = Trace(length, _ext._graph_of(-tokens)[0][1], _graph_of(model(tokens)))
    for a, key, name, _ in found.nodes:
        found.ops.add(name)
        if not name:
            found.constants[key] = a
        if name in WITH_SETTINGS and not any(_ext._same_op(a, b) for b in found.settings):
            found.settings.append(a)
    return found


def _graph_of(logits: mx.array) -> list[tuple[mx.array, int, str, list[int]]]:
    """A checkpoint passes all its arguments through one node, of which each output is one input."""
    nodes, places = _ext._graph_of(logits), defaultdict[tuple[int, ...], Iterator[int]](count)
    for i, (a, key, name, inputs) in enumerate(nodes):
        if name == "TiesGradients":
            nodes[i] = a, key, "Copy", [inputs[next(places[tuple(inputs)]) % len(inputs)]]
    return nodes


def _has_axis_of(a: mx.array, length: int) -> bool:
    return any(n and n % length == 0 for n in a.shape)


def _obstacle_to_joining(trace: Trace) -> str | None:
    from_tokens = {trace.tokens}
    from_positions, rotated, even = (set[int]() for _ in range(3))
    arrays, reads_positions = {key: a for a, key, *_ in trace.nodes}, False
    labelled = {inputs[0] for _, _, name, inputs in trace.nodes if name == "Label"}
    padded = {key for _, key, name, _ in trace.nodes if name in PADS} & labelled
    for a, key, name, inputs in trace.nodes:
        if not a.ndim or (name == "Broadcast" and arrays[inputs[0]].shape[-1:] in ((), (1,))):
            even.add(key)  # the same for all of a head's features
        if from_tokens.isdisjoint(inputs) and key != trace.tokens:
            is_source = name in ("", "Arange", "Slice") and _has_axis_of(a, trace.length)
            if is_source or not from_positions.isdisjoint(inputs):
                from_positions.add(key)
            continue
        from_tokens.add(key)
        is_odd = a.size % trace.length and not (name == "Label" or key in padded)
        if name.startswith(MIXERS) or is_odd or a.size % trace.length**2 == 0:
            return "a layer mixes positions in a way that joined rows would share"
        # An arange numbers the rows of MLX's experts, and inverts the sort of ours.
        numbers_rows = name in EXPERTS or (name == "ScatterAxis" and a.dtype == mx.uint32)
        reads_positions |= not numbers_rows and not from_positions.isdisjoint(inputs)
        if name in ROPES or (name != "Label" and not rotated.isdisjoint(inputs)):
            rotated.add(key)
            is_factor = name in FACTORS and even.issuperset(set(inputs) - rotated)
            reads_positions |= not (name in ROPES or name in KEEP_ANGLES or is_factor)
    return "it depends on the position of each token" if reads_positions else None


def objection(model: Module, way: Way, longest: int, vocabulary: int) -> str | None:
    """Why rows cannot be batched in this way, in sequences of up to this length, or None."""
    if way is Way.ALONE:
        return None
    was_training = model.training
    try:
        usual = _trace(model.train(), _prime_from(USUAL, model))
        if way is Way.JOINED and (obstacle := _obstacle_to_joining(usual)):
            return obstacle
        tiny, long = _trace(model, TINY), _trace(model, _prime_from(max(longest, USUAL), model))
        pairs = [(tiny, usual), (usual, long), (long, usual)]
        if not all(one.reads_only_what(other) for one, other in pairs) or (
            way is Way.JOINED and long.ops - usual.ops
        ):
            return "it computes something from the length"
        for layer in dropouts_of(model):
            layer.eval()
        return _difference(model, SHAPES[way], vocabulary, bool(usual.ops & EXPERTS))
    finally:
        model.train(was_training)


def _prime_from(n: int, model: Module) -> int:
    """One that divides no size of the model. An array's size then tells if the length is in it."""
    sizes = {a.size for a in named_arrays(model.parameters()).values() if a.size}
    while not all(n % factor for factor in range(2, n)) or not all(size % n for size in sizes):
        n += 1
    return n


def _difference(model: Module, shape: Shape, vocabulary: int, has_experts: bool) -> str | None:
    rows, start = (1 if shape.is_joined else len(LENGTHS)), starts_of(shape, LENGTHS)[1]
    random = np.random.RandomState(0)
    watched = random.randint(0, vocabulary, LENGTHS[1], np.int32)

    def among_others() -> mx.array:
        tokens = random.randint(0, vocabulary, (rows, shape.positions // rows + 1), np.int32)
        tokens.flat[start : start + len(watched)] = watched
        row, first = divmod(start, tokens.shape[1])
        with rows_apart(shape, *indices_of(shape, LENGTHS)):
            logits: mx.array = model(mx.array(tokens[:, :-1]))[row, first : first + len(watched)]
        mx.eval(logits)
        return logits

    def differ(a: mx.array, b: mx.array) -> bool:
        """By the median, since rounding may send a token to another expert."""
        a, b = a.astype(mx.float32), b.astype(mx.float32)
        errors = mx.linalg.norm(a - b, axis=1) / mx.linalg.norm(b, axis=1)
        rounding = max(2 * mx.finfo(dtype_of(model)).eps ** 0.5, GPU_ERROR * on_gpu())
        return bool(mx.median(errors) > rounding)

    one, other = among_others(), among_others()
    # An expert's matmul may add in an order that follows its number of tokens.
    if differ(one, other) if has_experts else not mx.array_equal(one, other, equal_nan=True):
        return "a row's logits change with the tokens around it"
    if differ(one, model(mx.array(watched[None]))[0]):
        return "a row's logits are not those that it has alone"
    return None
