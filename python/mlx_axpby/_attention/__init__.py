"""`scaled_dot_product_attention`: checks a call, and takes the way that `ways.py` gives for it."""

import math
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._arguments import to_array, to_device, to_floats, wrong_type
from mlx_axpby._attention import blocks, fused, ways
from mlx_axpby._attention.call import Call, Scoring

if TYPE_CHECKING:
    from mlx_axpby._ext import ArrayLike, StreamOrDevice

OP = "scaled_dot_product_attention"


def scaled_dot_product_attention(
    q: "ArrayLike",
    k: "ArrayLike",
    v: "ArrayLike",
    *,
    scale: float,
    mask: "str | ArrayLike | None" = None,
    window_size: int = -1,
    sinks: "ArrayLike | None" = None,
    softcap: float | None = None,
    stream: "StreamOrDevice" = None,
) -> mx.array:
    """``softmax(scale * q @ k.T) @ v``, with both passes in memory linear in the length.

    It is ``mx.fast.scaled_dot_product_attention``. That is the call made wherever MLX has a fused
    backward pass, or has one after padding. Elsewhere the queries go by blocks.

    Args:
        q: ``[B, H, L, D]``.
        k: ``[B, G, S, D]``, where ``G`` divides ``H``.
        v: ``[B, G, S, Dv]``.
        scale: The factor of the scores.
        mask: ``"causal"``, which aligns the last query with the last key; or an array that
            broadcasts to ``[B, H, L, S]``. A bool one says which keys are seen, and a float one is
            added to the scores, and gets a gradient.
        window_size: A query sees only keys that are fewer than this many positions away.
        sinks: ``[H]``. For each head, the score of one more key, whose value is 0.
        softcap: With ``c``, each scaled score becomes ``c * tanh(score / c)``, before the mask.

    Returns:
        ``[B, H, L, Dv]``. A query that sees no key gives 0, and no gradient.

    >>> q, v = mx.zeros((1, 1, 3, 2)), mx.array([2.0, 4.0, 8.0]).reshape(1, 1, 3, 1)
    >>> ax.scaled_dot_product_attention(q, q, v, scale=1, mask="causal", window_size=2).flatten()
    array([2, 3, 6], dtype=float32)
    """
    device = to_device(OP, stream)
    with mx.stream(device if stream is None else stream):
        q, k, v = (to_floats(OP, name, a, device) for name, a in zip("qkv", (q, k, v), strict=True))
        _check_shapes(q, k, v)
        dtype, keys = mx.result_type(q, k, v), k.shape[2]
        causal, window, array = _to_mask(mask, _to_window(window_size), (*q.shape[:3], keys), dtype)
        if window is not None and window >= (keys if causal else max(keys, q.shape[2])):
            window = None
        cap = None if softcap is None else _to_number("softcap", softcap)
        if cap is not None and cap <= 0:
            raise ValueError(f"[{OP}] softcap must be above 0, got {softcap}.")
        scoring = Scoring(_to_number("scale", scale), causal, window, cap)
        sinks = None if sinks is None else _to_sinks(to_floats(OP, "sinks", sinks, device), q)
        call = Call(q.astype(dtype), k.astype(dtype), v.astype(dtype), scoring, array, sinks)
        if not (q.size and v.size):
            return mx.zeros((*q.shape[:3], v.shape[3]), dtype)
        backend = ways.backend_of(device)
        is_fused = ways.rule_for(call, backend).is_fused and fused.mlx_accepts(call, backend)
        return (fused.attend if is_fused else blocks.attend)(call, backend)


def _check_shapes(q: mx.array, k: mx.array, v: mx.array) -> None:
    for name, a in zip("qkv", (q, k, v), strict=True):
        if a.ndim != 4:
            raise ValueError(
                f"[{OP}] {name} must have the axes [batch, heads, positions, features], got shape "
                f"{a.shape}."
            )
        if not _ext._has_fixed_shape(a):
            raise ValueError(f"[{OP}] Its blocks follow the shapes, so it cannot be shapeless.")
    if (k.shape[0], k.shape[3]) != (q.shape[0], q.shape[3]) or q.shape[3] == 0:
        raise ValueError(
            f"[{OP}] k must have the batch and the features of q {q.shape}, got shape {k.shape}."
        )
    if v.shape[:3] != k.shape[:3]:
        raise ValueError(
            f"[{OP}] v must have the batch, heads and positions of k {k.shape}, got {v.shape}."
        )
    if k.shape[1] == 0 or q.shape[1] % k.shape[1]:
        raise ValueError(f"[{OP}] k has {k.shape[1]} heads, which must divide q's {q.shape[1]}.")


def _to_number(name: str, value: object) -> float:
    if not isinstance(value, Real):
        raise wrong_type(OP, name, "a number", value)
    if not math.isfinite(value):
        raise ValueError(f"[{OP}] {name} must be finite, got {value}.")
    return float(value)


def _to_window(size: object) -> int | None:
    if not isinstance(size, Integral):
        raise wrong_type(OP, "window_size", "an integer", size)
    if int(size) < 1 and size != -1:
        raise ValueError(f"[{OP}] window_size must be at least 1, or -1 for none, got {size}.")
    return None if size == -1 else int(size)


def _to_mask(
    mask: Any, window: int | None, scores: tuple[int, ...], dtype: mx.Dtype
) -> tuple[bool, int | None, mx.array | None]:
    """Whether it is causal, the window, and an array with four axes."""
    if mask is None or isinstance(mask, str):
        if mask not in (None, "causal"):
            raise ValueError(f"[{OP}] mask must be 'causal', an array or None, got {mask!r}.")
        return mask is not None, window, None
    array = to_array(OP, "mask", mask)
    shape = (1,) * (4 - array.ndim) + array.shape
    if array.ndim > 4 or any(n not in (1, whole) for n, whole in zip(shape, scores, strict=True)):
        raise ValueError(f"[{OP}] mask of shape {array.shape} does not broadcast to {scores}.")
    if mx.result_type(array, dtype) != dtype:
        raise TypeError(f"[{OP}] mask must be bool, or promote to {dtype}, got {array.dtype}.")
    if (label := _ext._label_of(array)) is not None and array.shape == scores[2:]:
        return True, min(label, window or label), None  # see `as_causal`
    return False, window, (array if array.dtype == mx.bool_ else array.astype(dtype)).reshape(shape)


def _to_sinks(sinks: mx.array, q: mx.array) -> mx.array:
    if sinks.shape != q.shape[1:2]:
        raise ValueError(
            f"[{OP}] sinks must have the shape {q.shape[1:2]}, one a head, got {sinks.shape}."
        )
    return sinks


def as_causal(mask: mx.array, window: int | None) -> mx.array:
    """The same lazy `[L, S]` array, which attention will know to be causal, and never compute."""
    return _ext._with_label(mask, window or mask.shape[1])
