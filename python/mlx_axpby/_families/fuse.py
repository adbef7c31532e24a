"""Fused functions, beside the same functions as they are written."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
from mlx.nn.layers.activations import gelu_approx, silu

import mlx_axpby as ax
from mlx_axpby._families._case import (
    EACH_DTYPE,
    Case,
    Function,
    Source,
    Trial,
    reshaped,
    uniform,
)

#: The error allowed in float32, by op, for gates of up to 4. The tests hold the ops to it too.
#: The error of geglu's cubic is one of the exponent, and so grows with it.
ULPS = {"swiglu": 4, "geglu": 32}

ANY, POSITIVE = uniform(-4, 4), uniform(0.5, 2)
ROW = reshaped(POSITIVE, lambda shape: shape[-1:])


def _exp(x: mx.array) -> mx.array:
    """MLX's has only float32's accuracy in float64."""
    return mx.power(mx.array(math.e, x.dtype), x)


def _sigmoid(x: mx.array) -> mx.array:
    return 1 / (1 + _exp(-x))


def _exact_geglu(gate: mx.array, x: mx.array) -> mx.array:
    return gate * _sigmoid(math.sqrt(8 / math.pi) * (gate + 0.044715 * gate * gate * gate)) * x


def _chain(a: mx.array, b: mx.array) -> mx.array:
    return mx.tanh(mx.exp(-mx.abs(a))) * b


def _mean_softplus(a: mx.array, b: mx.array) -> mx.array:
    return mx.logaddexp(a - b, 0).mean(0)


def _many(*arrays: mx.array) -> list[mx.array]:
    """All the inputs and outputs of one kernel."""
    return [a * b + c for a, b, c in zip(arrays[::3], arrays[1::3], arrays[2::3], strict=True)]


def _long(x: mx.array, y: mx.array) -> mx.array:
    """More steps than one kernel takes, none of which amplifies an error."""
    for _ in range(20):
        x = mx.sqrt(x + y) / 2
    return x


def _choices(x: mx.array, y: mx.array) -> list[mx.array]:
    picked = mx.where((x > y) | (x <= -2), mx.maximum(x, 2 * y), mx.clip(y, -1, 1))
    return [picked, x != mx.round(x), mx.abs(x) % 0.75]


def _step(w: mx.array, g: mx.array) -> tuple[mx.array, mx.array]:
    return w + 0.5 * g, g * g


def _in_leaves(map_leaves: Callable[..., Any], w: mx.array, g: mx.array) -> Any:
    return map_leaves(*(mx.split(a, range(1, min(len(a), 12))) for a in (w, g)))


def _fused(name: str, function: Function, sources: tuple[Source, ...], **more: Any) -> Case:
    return Case(f"fuse/{name}", ax.fuse(function), function, sources, **more)


#: `bench` leaves them to benchmarks/fusion.py, which times both passes together.
_untimed = partial(_fused, timed=False)

CASES = [
    Case(
        "swiglu",
        ax.swiglu,
        lambda gate, x: silu(gate) * x,
        (ANY, ANY),
        ULPS["swiglu"],
        gradient_ulps=8,
        exact=lambda gate, x: gate * _sigmoid(gate) * x,
        gradient_cancels=True,
        gradient_timed=True,
    ),
    Case(
        "geglu",
        ax.geglu,
        lambda gate, x: gelu_approx(gate) * x,
        (ANY, ANY),
        ULPS["geglu"],
        gradient_ulps=8,
        exact=_exact_geglu,
        gradient_cancels=True,
        gradient_timed=True,
    ),
    _fused(
        "chain",
        _chain,
        (ANY, ANY),
        ulps=6,
        gradient_ulps=12,
        exact=lambda a, b: (2 * _sigmoid(2 * _exp(-mx.abs(a))) - 1) * b,
        gradient_timed=True,
    ),
    _fused(
        "mean",
        _mean_softplus,
        (ANY, ANY),
        ulps=6,
        gradient_ulps=12,
        exact=lambda a, b: -mx.log(_sigmoid(b - a)).mean(0),
        gradient_timed=True,
    ),
    _untimed("broadcast", lambda x, w: x * w + 1, (POSITIVE, ROW), ulps=1.5, gradient_ulps=4),
    _untimed("many", _many, (POSITIVE,) * 11 + (ROW,), ulps=1.5, gradient_ulps=4),
    _untimed(
        "long",
        _long,
        (POSITIVE, POSITIVE),
        ulps=2,
        gradient_ulps=32,
        trials=(Trial((20, 30)),),
    ),
    _untimed("choices", _choices, (ANY, ANY), ulps=0, gradient_ulps=1, trials=(Trial(),)),
    Case(
        "tree_map",
        partial(_in_leaves, partial(ax.tree_map, _step)),
        partial(_in_leaves, lambda *trees: list(zip(*map(_step, *trees), strict=True))),
        (POSITIVE, POSITIVE),
        ulps=0.5,
        gradient_ulps=2,
        trials=(*EACH_DTYPE, Trial((64, 72), mx.bfloat16)),
    ),
]
