"""The layers that mix positions, for rows that have been joined into one sequence.

For attention the rows are gathered into frames, which are ordinary batches padded on the right. So
they get the fused causal kernel, and no mask. Rope is relative, so their positions need not start
again. A recurrence forgets its state at a row's first token, and a convolution stops there.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from mlx_axpby import _attention, _ext
from mlx_axpby._convolution import convolve
from mlx_axpby._delta import gated_delta_update
from mlx_axpby._padding import tokens_at, with_transpose


class Mixers:
    """What a patched model calls. As they are here, each row of a batch is one sequence."""

    def attend(self, q: mx.array, k: mx.array, v: mx.array, **options: Any) -> mx.array:
        """Causal self-attention, with any window as an option."""
        return _attention.scaled_dot_product_attention(q, k, v, **options)

    def recur(self, *arrays: Any) -> list[mx.array]:
        """With the arguments of `gated_delta_update`, up to the initial state."""
        return gated_delta_update(*arrays)

    def convolve(self, x: mx.array, weight: mx.array) -> mx.array:
        return convolve(x, weight)


PLAIN = Mixers()
current: ContextVar[Mixers] = ContextVar("mixers", default=PLAIN)


@contextmanager
def mixing_by(mixers: Mixers) -> Iterator[None]:
    token = current.set(mixers)
    try:
        yield
    finally:
        current.reset(token)


def attend(q: mx.array, k: mx.array, v: mx.array, **options: Any) -> mx.array:
    """Any attention. Only the causal kind goes to the current mixers."""
    instead, mask, length = current.get().attend, options.get("mask"), q.shape[2:3]
    if current.get() is not PLAIN and length == k.shape[2:3]:
        if isinstance(mask, str) and mask == "causal":
            return instead(q, k, v, **options)
        label = _ext._label_of(mask) if isinstance(mask, mx.array) else None
        if label and mask.shape == length * 2 and "window_size" not in options:  # type: ignore[union-attr]
            window = label if label < q.shape[2] else -1
            return instead(q, k, v, **options | {"mask": "causal", "window_size": window})
    return _attention.scaled_dot_product_attention(q, k, v, **options)


@dataclass(frozen=True)
class Frames(Mixers):
    """The way between T joined positions and the N places of all the frames.

    Each position has at most one place, so the gradient of either gather is the other one, and no
    scatter. Padding on either side is taken from the last token of a row. That is finite, and has
    no gradient, since nothing is predicted from it.
    """

    #: The rows and the length of each.
    shapes: Sequence[tuple[int, int]]
    position_of_place: mx.array  # [N]
    place_of_position: mx.array  # [T]
    #: [T]: each position's index in its row, and 0 for padding.
    in_row: mx.array

    def attend(self, q: mx.array, k: mx.array, v: mx.array, **options: Any) -> mx.array:
        """Of [1, H, T, D]."""
        framed = (with_transpose(self._framed, self._joined, a) for a in (q, k, v))
        results = [
            _attention.scaled_dot_product_attention(*arrays, **options)
            for arrays in zip(*framed, strict=True)
        ]
        return with_transpose(self._joined, self._framed, results)

    def recur(self, *arrays: Any) -> list[mx.array]:
        q, k, v, gates, *others = arrays
        goes_on = (self.in_row > 0).reshape(-1, *[1] * (gates.ndim - 2))
        return gated_delta_update(q, k, v, mx.where(goes_on, gates, 0), *others)

    def convolve(self, x: mx.array, weight: mx.array) -> mx.array:
        is_causal = x.shape[1] - weight.shape[1] + 1 == len(self.in_row)
        return convolve(x, weight, self.in_row if is_causal else None)

    def _framed(self, a: mx.array) -> list[mx.array]:
        """From [1, H, T, D], [b, H, L, D] for each frame."""
        tokens, frames, start = a.swapaxes(1, 2), [], 0
        for rows, length in self.shapes:
            positions = self.position_of_place[start : (start := start + rows * length)]
            frames.append(tokens_at(tokens, positions.reshape(rows, length)).swapaxes(1, 2))
        return frames

    def _joined(self, frames: list[mx.array]) -> mx.array:
        places = [a.swapaxes(1, 2).reshape(1, -1, a.shape[1], a.shape[3]) for a in frames]
        return tokens_at(mx.concatenate(places, 1), self.place_of_position[None]).swapaxes(1, 2)
