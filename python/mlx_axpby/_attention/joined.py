"""Attention for rows that have been joined into one sequence, and must not see each other.

The rows are gathered into frames, which are ordinary batches padded on the right. So they get the
fused causal kernel, and no mask. Rope is relative, so their positions need not start again.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import mlx.core as mx

from mlx_axpby import _attention, _ext
from mlx_axpby._attention import ways

Attention = Callable[..., mx.array]

_for_causal: ContextVar[Attention | None] = ContextVar("for_causal", default=None)


@contextmanager
def attending_by(attention: Attention | None) -> Iterator[None]:
    """Meanwhile it gets a patched model's causal self-attention, with any window as an option."""
    token = _for_causal.set(attention)
    try:
        yield
    finally:
        _for_causal.reset(token)


def attend(q: mx.array, k: mx.array, v: mx.array, **options: Any) -> mx.array:
    """What a patched model calls."""
    instead, mask, length = _for_causal.get(), options.get("mask"), q.shape[2:3]
    if instead is not None and length == k.shape[2:3]:
        if isinstance(mask, str) and mask == "causal":
            return instead(q, k, v, **options)
        label = _ext._label_of(mask) if isinstance(mask, mx.array) else None
        if label and mask.shape == length * 2 and "window_size" not in options:  # type: ignore[union-attr]
            window = label if label < q.shape[2] else -1
            return instead(q, k, v, **options | {"mask": "causal", "window_size": window})
    return _attention.scaled_dot_product_attention(q, k, v, **options)


@dataclass(frozen=True)
class Frames:
    """The way between T joined positions and the N places of all the frames.

    Each position has at most one place, so the gradient of either gather is the other one, and no
    scatter. Padding on either side is taken from the last token of a row. That is finite, and has
    no gradient, since nothing is predicted from it.
    """

    #: The rows and the length of each.
    shapes: Sequence[tuple[int, int]]
    position_of_place: mx.array  # [N]
    place_of_position: mx.array  # [T]

    def attend(self, q: mx.array, k: mx.array, v: mx.array, **options: Any) -> mx.array:
        """Of [1, H, T, D]."""
        results = [
            _attention.scaled_dot_product_attention(*arrays, **options).swapaxes(1, 2).flatten(0, 1)
            for arrays in zip(*map(self._framed, (q, k, v)), strict=True)
        ]
        joined = _permuted(mx.concatenate(results), self.place_of_position, self.position_of_place)
        return joined[None].swapaxes(1, 2)

    def _framed(self, a: mx.array) -> list[mx.array]:
        """[b, H, L, D] for each frame."""
        places = _permuted(
            a.swapaxes(1, 2).squeeze(0), self.position_of_place, self.place_of_position
        )
        *starts, _ = accumulate(rows * length for rows, length in self.shapes)
        parts = mx.split(places, starts) if starts else [places]
        return [
            mx.unflatten(part, 0, shape).swapaxes(1, 2)
            for part, shape in zip(parts, self.shapes, strict=True)
        ]


def _rows_of(a: mx.array, indices: mx.array) -> mx.array:
    """Of [n, H, D]. Our gather is not known to be the faster one on Metal."""
    if ways.backend_of(mx.default_device()) == "metal":
        return mx.take(a, indices, 0)
    return _ext.take_along_axis(a, indices.reshape(-1, 1, 1), 0)


def _permuted(a: mx.array, forth: mx.array, back: mx.array) -> mx.array:
    function: Any = mx.custom_function(lambda a: _rows_of(a, forth))
    function.vjp(lambda _, cotangent, __: _rows_of(cotangent, back))
    result: mx.array = function(a)
    return result
