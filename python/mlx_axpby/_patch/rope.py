"""Layers that call `mx.fast.rope`: `nn.RoPE`, and mlx-lm's scaled ropes.

Each keeps its way to its frequencies: it runs a copy of its `__call__` in which that op is ours.
"""

import copy
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlx_axpby._ext import _rope, rope
from mlx_axpby._patch.swap import Specimen, Swap, calls_fast, mx_with_fast, noise, with_globals

WITH_OUR_ROPE = mx_with_fast("rope", rope)


def su(layer: Module, x: mx.array, offset: int | mx.array = 0) -> mx.array:
    return _rope(x, layer.dim, False, None, 1.0, offset, layer._freqs, layer._scale)


def yarn(
    layer: Module,
    x: mx.array,
    offset: int | mx.array = 0,
    scale: float = 1.0,
    inverse: bool = False,
) -> mx.array:
    scale, gain = (-scale, 1 / layer.mscale) if inverse else (scale, layer.mscale)
    return _rope(x, layer.dims, layer.traditional, None, scale, offset, layer._freqs, gain)


#: These first multiply the features by a scatter. Our pass does that on its way.
WITH_GAIN: dict[tuple[str, str], Callable[..., mx.array]] = {
    ("mlx_lm.models.rope_utils", "SuScaledRoPE.__call__"): su,
    ("mlx_lm.models.rope_utils", "YarnRoPE.__call__"): yarn,
}


@cache
def replacement(function: FunctionType) -> Callable[..., Any]:
    if known := WITH_GAIN.get((function.__globals__["__name__"], function.__qualname__)):
        return known
    return with_globals(function, {"mx": WITH_OUR_ROPE})


def call(layer: Module, *args: Any, **kwargs: Any) -> Any:
    return replacement(layer._axpby_original.__call__)(layer, *args, **kwargs)


def dims_of(layer: Module) -> int | None:
    found = (getattr(layer, name, None) for name in ("dims", "dim"))
    freqs = getattr(layer, "_freqs", None)
    otherwise = 2 * freqs.size if isinstance(freqs, mx.array) else None
    return next((dims for dims in found if isinstance(dims, int)), otherwise)


def concerns(layer: Module) -> bool:
    return calls_fast(layer, "rope")


def objection(layer: Module) -> str | None:
    name, function = type(layer).__name__, type(layer).__call__
    if function.__globals__.get("mx") is not mx:
        return f"the __call__ of {name} does not reach its rope as mx.fast.rope"
    return None if dims_of(layer) else f"{name} does not say how many features it turns"


def describe(layer: Module) -> str:
    return "our rope, with accurate angles, in one pass with an RMS norm that comes before it"


def specimen(layer: Module) -> Specimen:
    return Specimen(copy.copy(layer), noise(1, 2, 2, 8, dims_of(layer) or 0))


ROPE = Swap(
    kind="rope",
    concerns=concerns,
    objection=objection,
    call=call,
    specimen=specimen,
    describe=describe,
    # It is only where a norm comes before it.
    leaner=False,
)
