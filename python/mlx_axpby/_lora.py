"""The low-rank update of LoRA: one kernel on CUDA, and elsewhere two matmuls."""

from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING

import mlx.core as mx

from mlx_axpby._arguments import to_device, to_floats, wrong_type
from mlx_axpby._ext import _low_rank_update, matmul

if TYPE_CHECKING:
    from mlx_axpby._ext import ArrayLike, StreamOrDevice


def lora(
    x: "ArrayLike",
    base: "ArrayLike",
    a: "ArrayLike",
    b: "ArrayLike",
    scale: float | mx.array,
    *,
    stream: "StreamOrDevice" = None,
) -> mx.array:
    """``base + scale * (x @ a @ b)``, in the dtype of ``base``.

    ``x`` has the shape ``(..., inputs)``, ``a`` is ``(inputs, rank)`` and ``b`` is
    ``(rank, outputs)``. ``base`` broadcasts with ``x @ a @ b``. ``scale`` is a number or a
    one-element array. Every gradient has the dtype of its input.

    A bfloat16 ``x`` goes into the matmuls as it is, so no float32 copy of it is made or kept
    for the backward pass. ``a``, ``scale * b`` and both results are then rounded to bfloat16,
    and the sums inside a matmul are float32. Any other ``x``, float16 too, has float32 matmuls.
    On CUDA it is usually one kernel, which rounds only its result.

    >>> x, base = mx.ones((1, 4), mx.bfloat16), mx.zeros((1, 3), mx.bfloat16)
    >>> ax.lora(x, base, mx.ones((4, 2)), mx.ones((2, 3)), 0.5)
    array([[4, 4, 4]], dtype=bfloat16)
    """
    device = to_device("lora", stream)
    x, base, a, b = (
        to_floats("lora", name, value, device)
        for name, value in [("x", x), ("base", base), ("a", a), ("b", b)]
    )
    _check_shapes(x, base, a, b)
    scale = _to_scale(scale, device)
    with mx.stream(device if stream is None else stream):
        if (result := in_one_kernel(x, base, a, b, scale)) is not None:
            return result
        down, up = factors(x, a, b, scale, base.dtype)
        # Not addmm: `base` may have axes that the product lacks.
        return (base + matmul(down, up)).astype(base.dtype)


def in_one_kernel(
    x: mx.array, base: mx.array, a: mx.array, b: mx.array, scale: float | mx.array
) -> mx.array | None:
    """The update, if the device has that kernel for such arrays."""
    return None if isinstance(scale, mx.array) else _low_rank_update(x, base, a, b, scale)


def factors(
    x: mx.array,
    a: mx.array,
    b: mx.array,
    scale: float | mx.array,
    result: mx.Dtype,
    multiply: Callable[[mx.array, mx.array], mx.array] = matmul,
) -> tuple[mx.array, mx.array]:
    """`x @ a` and `scale * b`, in the dtype in which to multiply them for such a result.

    The scale goes on `b`, where it costs no pass over the rows in either direction.
    """
    wide = mx.float64 if mx.float64 in (x.dtype, a.dtype, b.dtype, result) else mx.float32
    first = mx.bfloat16 if (x.dtype, wide) == (mx.bfloat16, mx.float32) else wide
    second = first if result == first else wide
    down = multiply(x.astype(first), a.astype(first))
    return down.astype(second), (scale * b.astype(wide)).astype(second)


def _check_shapes(x: mx.array, base: mx.array, a: mx.array, b: mx.array) -> None:
    for name, matrix in [("a", a), ("b", b)]:
        if matrix.ndim != 2:
            raise ValueError(f"[lora] {name} must be a matrix, got shape {matrix.shape}.")
    for left_name, left, right_name, right in [("x", x, "a", a), ("a", a, "b", b)]:
        if left.shape[-1:] != right.shape[:1]:
            raise ValueError(
                f"[lora] {left_name} of shape {left.shape} and {right_name} of shape "
                f"{right.shape} cannot be multiplied."
            )
    product = (*x.shape[:-1], b.shape[1])
    try:
        mx.broadcast_shapes(base.shape, product)
    except ValueError:
        raise ValueError(
            f"[lora] base of shape {base.shape} and the product of shape {product} cannot be "
            "broadcast together."
        ) from None


def _to_scale(scale: object, device: mx.Device) -> float | mx.array:
    if isinstance(scale, Real):
        try:
            return float(scale)
        except OverflowError:
            raise ValueError("[lora] scale is too large for a float.") from None
    if not isinstance(scale, mx.array):
        raise wrong_type("lora", "scale", "an array or a number", scale)
    if scale.size != 1:
        raise ValueError(f"[lora] scale must have one element, got shape {scale.shape}.")
    return to_floats("lora", "scale", scale, device).squeeze(stream=device)
