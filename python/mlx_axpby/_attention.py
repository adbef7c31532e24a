"""Attention for the CPU, where MLX's own spends its time in two slow matmuls."""

from typing import Any

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._fuse import fuse
from mlx_axpby._info import on_gpu


def attention(
    q: mx.array,
    k: mx.array,
    v: mx.array,
    *,
    scale: float,
    mask: str | mx.array | None = None,
    sinks: mx.array | None = None,
    **options: Any,
) -> mx.array:
    """`mx.fast.scaled_dot_product_attention`. Like it, this holds all the scores."""
    if options or on_gpu() or not _is_usual(q, k, v, mask, sinks):
        return mx.fast.scaled_dot_product_attention(
            q, k, v, scale=scale, mask=mask, sinks=sinks, **options
        )
    (batch, heads, queries, _), (_, groups, keys, _) = q.shape, k.shape
    hidden = mx.triu(mx.full((queries, keys), -mx.inf, q.dtype), keys - queries + 1)
    scores = _ext.addmm(  # [B, G, H / G, L, S]
        hidden if isinstance(mask, str) else mx.array(0, q.dtype),
        mx.unflatten(q, 1, (groups, heads // groups)),
        mx.expand_dims(k, 2).swapaxes(-1, -2),
        alpha=scale,
    ).flatten(1, 2)
    if isinstance(mask, mx.array):
        scores = _hide(scores, mask) if mask.dtype == mx.bool_ else _ext.axpby(scores, mask, 1, 1)
    if sinks is not None:
        column = mx.broadcast_to(sinks.reshape(heads, 1, 1), (batch, heads, queries, 1))
        scores = mx.concatenate([scores, column], -1)
    weights: Any = _softmax(scores)
    weights = mx.unflatten(weights[..., :keys], 1, (groups, heads // groups))
    return _ext.matmul(weights, mx.expand_dims(v, 2)).flatten(1, 2)


def _is_usual(q: Any, k: Any, v: Any, mask: Any, sinks: Any) -> bool:
    """Whether it is a valid call of one dtype and fixed shapes, and of more than one query.

    MLX takes the others, and words the errors.
    """
    if not all(isinstance(a, mx.array) and a.ndim == 4 and a.size for a in (q, k, v)):
        return False
    if not all(map(_ext._has_fixed_shape, (q, k, v))):  # the mask would keep its first shape
        return False
    (batch, heads, queries, size), (_, groups, keys, _) = q.shape, k.shape
    if not 1 < queries <= keys or heads % groups:
        return False
    if k.shape != (batch, groups, keys, size) or v.shape[:3] != k.shape[:3]:
        return False
    if not (q.dtype == k.dtype == v.dtype and mx.issubdtype(q.dtype, mx.floating)):
        return False
    if sinks is not None and (sinks.shape, sinks.dtype) != ((heads,), q.dtype):
        return False
    if not isinstance(mask, mx.array):
        return mask in (None, "causal")
    scores = reversed((batch, heads, queries, keys))
    fits = all(n in (1, m) for n, m in zip(reversed(mask.shape), scores, strict=False))
    return fits and mask.ndim <= 4 and mask.dtype in (mx.bool_, q.dtype)


@fuse
def _hide(scores: mx.array, seen: mx.array) -> mx.array:
    """As in MLX, a query that sees no key weighs all alike."""
    return mx.where(seen, scores, mx.finfo(scores.dtype).min)


@mx.custom_function
def _softmax(scores: mx.array) -> Any:
    top = _ext.max(mx.stop_gradient(scores), -1, keepdims=True)
    top = top.astype(mx.result_type(top, mx.float32))
    total = fuse(lambda s, top: mx.exp(s - top).sum(-1, keepdims=True))(scores, top)
    return fuse(lambda s, top, total: (mx.exp(s - top) / total).astype(s.dtype))(scores, top, total)


@_softmax.vjp
def _softmax_gradient(scores: mx.array, g: mx.array, weights: mx.array) -> Any:
    mean = _ext.vecdot(weights, g, keepdims=True, dtype=mx.result_type(g, mx.float32))
    return fuse(lambda w, g, mean: (w * (g - mean)).astype(w.dtype))(weights, g, mean)
