"""`stochastic_round`: turns a key into the two words that the kernels hash."""

from typing import TYPE_CHECKING

import mlx.core as mx

from mlx_axpby._arguments import to_device, to_floats, wrong_type
from mlx_axpby._ext import _round_stochastically, vecdot

if TYPE_CHECKING:
    from mlx_axpby._ext import ArrayLike, StreamOrDevice

HALVES = (mx.bfloat16, mx.float16)

#: A word is read as float32, which keeps its high bits. So each is a sum of both parts of the key,
#: times the fractions of the square roots of 73, 79, 83 and 89. The last alone is even, which
#: makes the matrix invertible.
FACTORS = [[0x8B43D457, 0xE360B597], [0x1C456003, 0x6F196330]]


def stochastic_round(
    x: "ArrayLike", dtype: mx.Dtype, *, key: mx.array | None = None, stream: "StreamOrDevice" = None
) -> mx.array:
    """Round float32 to bfloat16 or float16, up or down in proportion to the distance.

    So the mean of the result is ``x``. Exact values, infinities and NaN are kept, and a value
    within the type's range stays finite. The noise depends on ``key`` and the element's index
    alone, not on the device or the layout. Without ``key``, one is drawn from ``mx.random``.

    The gradient is ``astype``'s. Inside ``fuse`` it is one more step of the kernel.

    >>> x = mx.full((100_000,), 1 + 2**-9)  # a quarter of the way to the next bfloat16
    >>> round((ax.stochastic_round(x, mx.bfloat16, key=mx.random.key(0)) > 1).mean().item(), 2)
    0.25
    """
    op = "stochastic_round"
    array = to_floats(op, "x", x, to_device(op, stream))
    if not isinstance(dtype, mx.Dtype):
        raise wrong_type(op, "dtype", "a dtype", dtype)
    if dtype not in HALVES:
        raise ValueError(f"[{op}] dtype must be bfloat16 or float16, got {dtype}.")
    if key is None:
        key = mx.random.randint(0, 2**31 - 1, (2,), mx.uint32, stream=stream)
    if not isinstance(key, mx.array):
        raise wrong_type(op, "key", "an array or None", key)
    if (key.shape, key.dtype) != ((2,), mx.uint32):
        raise ValueError(
            f"[{op}] key must be two uint32, as mx.random.key gives, got {key.dtype} {key.shape}."
        )
    first, second = (vecdot(key, mx.array(row, mx.uint32), stream=stream) for row in FACTORS)
    return _round_stochastically(array, first, second, dtype, stream=stream)
