"""Padding along an axis, and gathers of tokens whose gradient is another gather."""

from collections.abc import Callable
from typing import Any, TypeVar

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._info import on_metal

A = TypeVar("A")
B = TypeVar("B")


def round_up(n: int, unit: int) -> int:
    return n + -n % unit


def padded(a: mx.array, axis: int, length: int, before: int = 0, value: float = 0) -> mx.array:
    """To this length along an axis, of which `before` places come first."""
    widths = [(0, 0)] * a.ndim
    widths[axis] = (before, length - before - a.shape[axis])
    return a if length == a.shape[axis] else mx.pad(a, widths, constant_values=value)


def tokens_at(a: mx.array, indices: mx.array) -> mx.array:
    """From [B, T, H, D] and [b, L], of which one has a single row, to [B or b, L, H, D].

    An index beyond T gives 0. Metal takes only a single row and indices within it, since our gather
    is not known to be the faster one there.
    """
    if on_metal():
        return mx.take(a.squeeze(0), indices, 0)
    return _ext.take_along_axis(a, indices[:, :, None, None], 1, fill_value=0)


def with_transpose(forth: Callable[[A], B], back: Callable[[B], A], arrays: A) -> B:
    """`forth(arrays)`, for a linear map whose gradient is `back`."""
    function: Any = mx.custom_function(forth)
    function.vjp(lambda _, cotangents, __: (back(cotangents),))
    result: B = function(arrays)
    return result
