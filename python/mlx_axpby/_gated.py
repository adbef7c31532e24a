"""The activations of gated MLPs."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import mlx.core as mx

from mlx_axpby._arguments import to_device, to_floats
from mlx_axpby._ext import _fuse

if TYPE_CHECKING:
    from mlx_axpby._ext import ArrayLike, StreamOrDevice

#: gelu_approx(g) is g (1 + tanh(u)) / 2, which is g sigmoid(2u), and that does not cancel for a
#: negative g. These are the coefficients of g and of its cube in 2u.
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR
#: Beyond it the sigmoid is 0 or 1, in float64 too, and the cube's slope could overflow.
SATURATED = 24


def swiglu(gate: "ArrayLike", x: "ArrayLike", *, stream: "StreamOrDevice" = None) -> mx.array:
    """``silu(gate) * x`` in one pass, and both gradients in one more.

    >>> ax.swiglu(mx.array([0.0, 20.0]), mx.array([5.0, 2.0]))
    array([0, 40], dtype=float32)
    """
    return _gated("swiglu", _swiglu, gate, x, stream)


def geglu(gate: "ArrayLike", x: "ArrayLike", *, stream: "StreamOrDevice" = None) -> mx.array:
    """``gelu_approx(gate) * x`` in one pass, and both gradients in one more.

    >>> f"{ax.geglu(-6.0, 1.0).item():.3e}"  # MLX's is 0
    '-8.440e-11'
    """
    return _gated("geglu", _geglu, gate, x, stream)


def _swiglu(gate: mx.array, x: mx.array) -> mx.array:
    return gate * mx.sigmoid(gate) * x


def _geglu(gate: mx.array, x: mx.array) -> mx.array:
    bounded = mx.clip(gate, -SATURATED, SATURATED)
    return gate * mx.sigmoid(bounded * (LINEAR + CUBIC * mx.square(bounded))) * x


def _gated(
    op: str, function: Callable[..., mx.array], gate: object, x: object, stream: object
) -> mx.array:
    device = to_device(op, stream)
    arrays = to_floats(op, "gate", gate, device), to_floats(op, "x", x, device)
    try:
        mx.broadcast_shapes(arrays[0].shape, arrays[1].shape)
    except ValueError:
        raise ValueError(
            f"[{op}] gate of shape {arrays[0].shape} and x of shape {arrays[1].shape} "
            "do not broadcast."
        ) from None
    result: mx.array = _fuse(op, function, arrays, stream)
    return result
