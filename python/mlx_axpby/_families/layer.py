"""The norms and rope, beside those of `mx.fast`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families._case import (
    EACH_DTYPE,
    EACH_LAYOUT,
    WIDE,
    Case,
    Function,
    Shape,
    Trial,
    reshaped,
    uniform,
)

#: The error allowed in float32, by op: of each element for rms_norm, and for the others of the
#: terms that make it. The tests hold the ops to it too.
ULPS = {"rms_norm": 5, "layer_norm": 5, "rope": 4}
EPS, BASE = 1e-6, 1e6
HEADS = 16

ANY = uniform(-4, 4)
WEIGHT = reshaped(uniform(0.5, 2), lambda shape: shape[-1:])

FEW_GROUPS = {"layer_groups": 2}
#: Rows for a part of a SIMD group, for several, and for several sweeps of a threadgroup.
EACH_PLAN = (
    Trial((300, 128), mx.bfloat16, limits=FEW_GROUPS),
    Trial((9, 2560), mx.bfloat16, limits=FEW_GROUPS | WIDE),
    Trial((5, 8192), limits=FEW_GROUPS),
    Trial((5, 9000), mx.bfloat16, limits=FEW_GROUPS | {"max_held_floats": 0}),
)


def _exact_rms_norm(x: mx.array, weight: mx.array) -> mx.array:
    return x / mx.sqrt((x * x).mean(-1, keepdims=True) + EPS) * weight


def _exact_layer_norm(x: mx.array, weight: mx.array, bias: mx.array) -> mx.array:
    return _exact_rms_norm(x - x.mean(-1, keepdims=True), weight) + bias


def _exact_rope(
    a: mx.array,
    dims: int,
    *,
    traditional: bool,
    base: float | None,
    scale: float,
    offset: int | mx.array,
    freqs: mx.array | None = None,
) -> mx.array:
    """MLX's sine has only float32's accuracy in float64, so the angles are Python's."""
    periods: Any = (
        freqs.tolist()
        if freqs is not None
        else [(base or 1) ** (i / dims) for i in range(0, dims, 2)]
    )
    starts: Any = mx.array(offset).reshape(-1).tolist()
    positions = [start + t for start in starts for t in range(a.shape[-2])]
    cos, sin = (
        mx.array([f(scale * t / period) for t in positions for period in periods], mx.float64)
        .reshape(len(starts), 1, a.shape[-2], -1)
        .astype(a.dtype)
        for f in (math.cos, math.sin)
    )
    turning = a[..., :dims]
    x, y = (turning[..., ::2], turning[..., 1::2]) if traditional else mx.split(turning, 2, -1)
    pair = mx.stack([x * cos - y * sin, y * cos + x * sin], -1 if traditional else -2)
    return mx.concatenate([pair.flatten(-2), a[..., dims:]], -1)


def _as_heads(shape: Shape) -> Shape:
    """Rows as a projection leaves them: sequences, positions, heads."""
    heads = math.gcd(shape[0], HEADS)
    batch = math.gcd(shape[0] // heads, 4)
    return (batch, shape[0] // heads // batch, heads, shape[1])


def _rope(rope: Function, x: mx.array, dims: int | None = None, **options: Any) -> Any:
    usual = {"traditional": False, "base": BASE, "scale": 1.0, "offset": 0}
    return rope(x.swapaxes(1, 2), dims or x.shape[-1], **usual | options)


def _every_option(rope: Function, x: mx.array) -> Any:
    freqs = mx.array([1.5**i for i in range(11)] + [math.inf])
    offset = mx.array([1_000_000 - 77 * i for i in range(len(x))])
    return _rope(rope, x, 24, traditional=True, base=None, scale=0.5, offset=offset, freqs=freqs)


def _rope_case(name: str, call: Callable[..., Any], **more: Any) -> Case:
    ours, plain, exact = (partial(call, rope) for rope in (ax.rope, mx.fast.rope, _exact_rope))
    sources = (reshaped(ANY, _as_heads),)
    return _case(name, ours, plain, sources, ULPS["rope"], exact=exact, output_cancels=True, **more)


def _rms_norm_case(name: str, columns: int, **more: Any) -> Case:
    ours, plain = (partial(norm, eps=EPS) for norm in (ax.rms_norm, mx.fast.rms_norm))
    more |= {"exact": _exact_rms_norm, "columns": columns}
    return _case(name, ours, plain, (ANY, WEIGHT), ULPS["rms_norm"], **more)


_case = partial(Case, gradient_ulps=8, gradient_cancels=True, gradient_timed=True)

CASES = [
    _rms_norm_case("rms_norm/128", 128, trials=(*EACH_DTYPE, *EACH_LAYOUT, *EACH_PLAN)),
    _rms_norm_case("rms_norm/2560", 2560, trials=()),
    _case(
        "layer_norm",
        partial(ax.layer_norm, eps=EPS),
        partial(mx.fast.layer_norm, eps=EPS),
        (uniform(96, 104), WEIGHT, WEIGHT),
        ULPS["layer_norm"],
        exact=_exact_layer_norm,
        output_cancels=True,
        trials=(*EACH_DTYPE, *EACH_PLAN),
        columns=768,
    ),
    _rope_case(
        "rope",
        _rope,
        trials=(Trial(), Trial((320, 128), mx.bfloat16, limits=FEW_GROUPS)),
        columns=128,
    ),
    _rope_case(
        "rope/part",
        partial(_rope, dims=16, offset=1_000_000),
        trials=(Trial((96, 72), mx.float16), Trial((6, 2100))),
        timed=False,
    ),
    _rope_case(
        "rope/options", _every_option, trials=(Trial((96, 72), mx.bfloat16), Trial()), timed=False
    ),
    _case(
        "rope/rms_norm",
        lambda x, weight: _rope(ax.rope, ax.rms_norm(x, weight, EPS)),
        lambda x, weight: _rope(mx.fast.rope, mx.fast.rms_norm(x, weight, EPS)),
        (reshaped(ANY, _as_heads), WEIGHT),
        ULPS["rope"] + ULPS["rms_norm"],
        exact=lambda x, weight: _rope(_exact_rope, _exact_rms_norm(x, weight)),
        output_cancels=True,
        trials=(Trial(), Trial((320, 128), mx.bfloat16, limits=FEW_GROUPS), Trial((6, 2100))),
        columns=128,
    ),
]
