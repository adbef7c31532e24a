"""Positions, padding along an axis, and gathers of tokens whose gradient is another gather."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from operator import itemgetter
from typing import Any, TypeVar

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._info import on_metal

A = TypeVar("A")
B = TypeVar("B")


def round_up(n: int, unit: int) -> int:
    return n + -n % unit


@lru_cache(256)
def numbers_in(*ranges: range, dtype: mx.Dtype = mx.int32) -> mx.array:
    """One array for all layers. mx.compile merges equal work on that, but not on two aranges."""
    return mx.array([*chain(*ranges)], dtype)


def padded(a: mx.array, axis: int, length: int, before: int = 0, value: float = 0) -> mx.array:
    """To this length along an axis, of which `before` places come first.

    It is one pass, where MLX's pad takes two slower ones. Its gradient is a view.
    """
    if length == (own := a.shape[axis]):
        return a
    if on_metal():
        widths = [(0, 0)] * a.ndim
        widths[axis] = (before, length - before - own)
        return mx.pad(a, widths, constant_values=value)
    sources = numbers_in(range(own, own + before), range(length - before))
    inside = (*[slice(None)] * axis, slice(before, before + own))
    return with_transpose(partial(_along, axis, sources, value), itemgetter(inside), a)


def cropped(a: mx.array, axis: int, length: int, before: int = 0) -> mx.array:
    """The reverse. It is a copy, which later ops need not make again."""
    if length == (own := a.shape[axis]):
        return a
    forth = partial(_along, axis, numbers_in(range(before, before + length)), 0)
    return with_transpose(forth, lambda gradient: padded(gradient, axis, own, before), a)


def _along(axis: int, sources: mx.array, value: float, a: mx.array) -> mx.array:
    sources = sources.reshape([-1 if i == axis else 1 for i in range(a.ndim)])
    return _ext.take_along_axis(a, sources, axis, fill_value=value)


def tokens_at(a: mx.array, indices: mx.array) -> mx.array:
    """From [1, T, H, D] and [b, L] to [b, L, H, D]. On Metal, our gather may not be the faster."""
    if on_metal():
        return mx.take(a.squeeze(0), indices, 0)
    return _ext.take_along_axis(a, indices[:, :, None, None], 1)


def with_transpose(forth: Callable[[A], B], back: Callable[[B], A], arrays: A) -> B:
    """`forth(arrays)`, for a linear map whose gradient is `back`."""
    stream = mx.default_stream(mx.default_device())

    def gradients(_: A, cotangents: B, __: B) -> tuple[A]:
        with mx.stream(stream):
            return (back(cotangents),)

    function: Any = mx.custom_function(forth)
    function.vjp(gradients)
    result: B = function(arrays)
    return result
