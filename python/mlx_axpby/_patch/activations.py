"""Activations and their gates. Ours is their own function under `fuse`, so it has their formula."""

from copy import copy
from functools import cache
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlx_axpby._fuse import fuse
from mlx_axpby._patch.deferred import Deferred, is_float
from mlx_axpby._patch.swap import Function, Sample, Swap, dtype_of, noise


@cache
def fused(theirs: Function) -> Function:
    compiled: Function = mx.compile(fuse(theirs), shapeless=True)  # so that it is traced once

    def call(*args: Any, **keywords: Any) -> Any:
        arrays = [a for a in (*args, *keywords.values()) if not isinstance(a, int | float)]
        return (compiled if arrays and all(map(is_float, arrays)) else theirs)(*args, **keywords)

    return call


@cache
def activation(theirs: Function) -> Function:
    """A gated MLP multiplies the result by another array. That product is one pass too."""
    alone, gated = fused(theirs), fused(lambda gate, up: theirs(gate) * up)

    class Activated(Deferred):
        def __init__(self, gate: mx.array) -> None:
            self._gate = copy(gate)
            super().__init__(alone(gate))

        def __mul__(self, other: Any) -> Any:
            is_gate = is_float(other) and self.is_unchanged()
            return gated(self._gate, other) if is_gate else super().__mul__(other)

        __rmul__ = __mul__

    return lambda x: Activated(x) if is_float(x) else theirs(x)


def sample_of(call: Function, count: int) -> Function:
    def sample(layer: Module) -> Sample:
        return call, [noise(seed, 2, 8, 32, dtype=dtype_of(layer)) for seed in range(1, count + 1)]

    return sample


SWAPS = (
    Swap(
        kind="mlp",
        replaces=(
            "mlx_lm.models.activations.swiglu",
            "mlx_lm.models.activations.swiglu_oai",
            "mlx_lm.models.gemma4_text.geglu",
            "mlx_vlm.models.activations.swiglu",
            "mlx_vlm.models.gemma4.language.geglu",
            "mlx_vlm.models.gemma4_text.language.geglu",
        ),
        note="the gated activation in one pass each way, rounded once",
        make=fused,
        sample=sample_of(lambda f, gate, up: f(gate, up), 2),
        saves_memory=True,
    ),
    Swap(
        kind="mlp",
        replaces=tuple(f"mlx.nn.layers.activations.{f}" for f in ("silu", "gelu", "gelu_approx")),
        note="silu or gelu in one pass each way, with the product if it gates an array",
        make=activation,
        sample=sample_of(lambda f, gate, up: f(gate) * up + f(up), 2),
        saves_memory=True,
    ),
    Swap(
        kind="norm",
        replaces=(
            "mlx_lm.models.activations.precise_swiglu",
            "mlx_vlm.models.qwen3_5.language._precise_swiglu",
            "mlx_vlm.models.qwen3_next.language._precise_swiglu",
        ),
        note="a norm's gate in one pass each way, with no float32 copy",
        make=fused,
        sample=sample_of(lambda f, gate, x: f(x, gate, x), 2),
        saves_memory=True,
    ),
)
