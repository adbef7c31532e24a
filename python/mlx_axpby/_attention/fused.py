"""Exact rewrites of a call into one for which MLX has a fused backward pass."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import mlx.core as mx

from mlx_axpby._attention import blocks
from mlx_axpby._attention.call import Call
from mlx_axpby._attention.ways import CUDNN_TILE, HEAD_SIZES
from mlx_axpby._info import on_gpu
from mlx_axpby._padding import cropped, padded, round_up


def _head_sizes(call: Call, backend: str) -> tuple[int, int]:
    """Of q and k, and of v. On Metal they must match."""
    own = (call.head_size,) * 2 if backend == "metal" else (call.q.shape[3], call.v.shape[3])
    of_keys, of_values = (min(n for n in HEAD_SIZES[backend] if n >= size) for size in own)
    return of_keys, of_values


def mlx_accepts(call: Call, backend: str) -> bool:
    """The table cannot know all: this GPU may be too old, or the user may have turned cuDNN off."""
    return not on_gpu() or _has_kernel(call.q.dtype, *_head_sizes(call, backend))


@cache
def _has_kernel(dtype: mx.Dtype, of_keys: int, of_values: int) -> bool:
    def call(q: mx.array) -> mx.array:
        v = mx.zeros((1, 1, CUDNN_TILE, of_values), dtype)
        return mx.fast.scaled_dot_product_attention(q, q, v, scale=1, force_fused=True).sum()

    try:
        mx.grad(call)(mx.zeros((1, 1, CUDNN_TILE, of_keys), dtype))  # never evaluated
    except (ValueError, RuntimeError):  # MLX has no other way to say so
        return False
    return True


def attend(call: Call, backend: str) -> mx.array:
    scoring = call.scoring
    # More queries at the end, and as many more keys, leave a causal mask as it was. More queries at
    # the start make up the difference between the two lengths.
    tile = CUDNN_TILE if backend == "cuda" else 1
    before = (call.keys - call.queries) % tile if scoring.causal else 0
    queries, keys = round_up(before + call.queries, tile), round_up(call.keys, tile)
    of_keys, of_values = _head_sizes(call, backend)
    q = _by_token(padded, padded(call.q, 3, of_keys), queries, before)
    k = _by_token(padded, padded(call.k, 3, of_keys), keys)
    v = _by_token(padded, padded(call.v, 3, of_values), keys)

    mask, sees_any = ("causal" if scoring.causal else None), None
    options: dict[str, Any] = {"mask": mask}
    if scoring.window is not None:
        options["window_size"] = scoring.window
    if call.mask is not None:
        options["mask"], sees_any = _with_a_key_for_each_query(call, queries, keys)
    if call.sinks is not None:
        options["sinks"] = mx.stop_gradient(call.sinks).astype(q.dtype)
    result = mx.fast.scaled_dot_product_attention(
        q, k, v, scale=scoring.scale, force_fused=on_gpu(), **options
    )
    result = _by_token(cropped, result, call.queries, before)[..., : call.v.shape[3]]
    if sees_any is not None:
        result = mx.where(sees_any, result, 0)
    return _with_gradients_of_extras(result, call, backend)


def _by_token(resize: Callable[..., mx.array], a: mx.array, *sizes: int) -> mx.array:
    """Along L of [B, H, L, D]. A token's heads stay together, or a model would copy them again."""
    return a if sizes[0] == a.shape[2] else resize(a.swapaxes(1, 2), 1, *sizes).swapaxes(1, 2)


def _with_a_key_for_each_query(call: Call, queries: int, keys: int) -> tuple[mx.array, mx.array]:
    """The padded mask, and which queries saw a key before. The kernel gives NaN for the others."""
    assert call.mask is not None
    is_bool = call.mask.dtype == mx.bool_
    seen, hidden = (True, False) if is_bool else (0, -mx.inf)
    mask = mx.stop_gradient(call.mask)
    sees_any = (mask != hidden).any(-1, keepdims=True)
    mask = mx.broadcast_to(mx.where(sees_any, mask, seen), (*mask.shape[:3], call.keys))
    mask = padded(mask, 3, keys, value=hidden)
    return (padded(mask, 2, queries, value=seen) if mask.shape[2] > 1 else mask), sees_any


def _with_gradients_of_extras(result: mx.array, call: Call, backend: str) -> mx.array:
    """The kernel has no gradient for sinks or an added mask. Blocks give it, if asked."""
    extras = {name: getattr(call, name) for name in ("mask", "sinks")}
    extras = {name: a for name, a in extras.items() if a is not None and a.dtype != mx.bool_}
    if not extras:
        return result
    constants = {name: getattr(call, name) for name in ("q", "k", "v", "mask")}
    constants = {name: mx.stop_gradient(a) for name, a in constants.items() if a is not None}

    def by_blocks(constants: dict[str, mx.array], *arrays: mx.array) -> mx.array:
        given: Any = constants | dict(zip(extras, arrays, strict=True))
        return blocks.attend(replace(call, **given), backend)

    @mx.custom_function
    def zeros(constants: Any, *arrays: mx.array) -> mx.array:
        return mx.broadcast_to(mx.array(0, result.dtype), result.shape)

    @zeros.vjp
    def gradients(primals: Any, cotangent: mx.array, _: mx.array) -> Any:
        constants, *arrays = primals
        return constants, *mx.vjp(lambda *a: by_blocks(constants, *a), arrays, [cotangent])[1]

    @zeros.jvp
    def tangent(primals: Any, tangents: Any) -> mx.array:
        constants, *arrays = primals
        moved = [
            mx.zeros_like(a) if t is None else t for a, t in zip(arrays, tangents[1:], strict=True)
        ]
        return mx.jvp(lambda *a: by_blocks(constants, *a), arrays, moved)[1][0]

    nothing: Any = zeros(constants, *extras.values())
    return mx.add(result, nothing)
