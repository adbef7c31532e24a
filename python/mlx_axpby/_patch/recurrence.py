"""The gated delta rule, and the short convolution that goes with it and with other recurrences."""

from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlx_axpby import _ext, _joined
from mlx_axpby._convolution import MOST_TAPS
from mlx_axpby._patch.swap import Function, Sample, Swap, dtype_of, noise, specimen

NOTE = "the gated delta rule by chunks, with no state kept for each token"


def delta_rule(theirs: Function) -> Function:
    def call(
        q: mx.array, k: Any, v: Any, g: Any, beta: Any, state: Any = None, mask: Any = None
    ) -> Any:
        """One token, or a mask, comes from generation. Theirs does not zero a masked output."""
        if mask is not None or q.shape[1] == 1 or not _ext._has_fixed_shape(q):
            return theirs(q, k, v, g, beta, state, mask)
        outputs, state = _joined.current.get().recur(q, k, v, g, beta, state)
        return outputs.astype(q.dtype), state

    return call


def delta_sample(layer: Module) -> Sample:
    def call(f: Function, q: mx.array, k: mx.array, v: mx.array, gates: mx.array) -> Any:
        gamma, beta = mx.sigmoid(gates)
        return f(q, k / 8, v, gamma, beta, noise(5, 1, 4, 16, 32))[0]

    q, k = (noise(seed, 1, 12, 2, 32) for seed in (1, 2))
    return call, [q, k, noise(3, 1, 12, 4, 16), noise(4, 2, 1, 12, 4)]


def is_short_and_depthwise(layer: Module) -> bool:
    channels, taps, _ = layer["weight"].shape
    is_plain = (layer.stride, layer.padding, layer.dilation) == (1, 0, 1)
    return bool(
        is_plain
        and layer["weight"].size == layer.groups * taps == channels * taps
        and taps <= MOST_TAPS
    )


def convolution(theirs: Function) -> Function:
    def call(self: Module, x: mx.array) -> Any:
        weight = self["weight"]
        is_usual = x.ndim == 3 and x.shape[1] > weight.shape[1] and x.shape[2] == len(weight)
        if not (is_usual and _ext._has_fixed_shape(x) and is_short_and_depthwise(self)):
            return theirs(self, x)
        y = _joined.current.get().convolve(x, weight)
        return y + self["bias"] if "bias" in self else y

    return call


def convolution_sample(layer: Module) -> Sample:
    def call(f: Function, x: mx.array, weight: mx.array) -> Any:
        return f(specimen(weight=weight, stride=1, padding=0, dilation=1, groups=16), x)

    dtype, taps = dtype_of(layer), layer["weight"].shape[1]
    return call, [noise(1, 2, 12, 16, dtype=dtype), noise(2, 16, taps, 1, dtype=dtype)]


SWAPS = (
    Swap(
        "recurrence",
        ("mlx_lm.models.gated_delta.gated_delta_ops",),
        NOTE,
        delta_rule,
        delta_sample,
        saves_memory=True,
    ),
    Swap(
        "recurrence",
        ("mlx.nn.layers.convolution.Conv1d.__call__",),
        "the short convolution in one pass each way",
        convolution,
        convolution_sample,
        saves_memory=True,
        objection=lambda layer: (
            None
            if is_short_and_depthwise(layer)
            else "it is no short convolution of each channel by itself"
        ),
    ),
)
