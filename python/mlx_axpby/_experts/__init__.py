"""`gather_mm` and `gather_qmm`: check a call, and make grouped matmuls of it."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._arguments import to_array, to_device, to_floats
from mlx_axpby._experts.routing import Routing, in_range
from mlx_axpby._info import on_metal

if TYPE_CHECKING:
    from mlx_axpby._ext import ArrayLike, StreamOrDevice

#: The greatest scale of nvfp4 times its greatest code. A global scale is in units of this.
NVFP4_RANGE = 448 * 6


def gather_mm(
    a: "ArrayLike",
    b: "ArrayLike",
    /,
    lhs_indices: "ArrayLike | None" = None,
    rhs_indices: "ArrayLike | None" = None,
    *,
    sorted_indices: bool = False,
    stream: "StreamOrDevice" = None,
) -> mx.array:
    """``a[lhs_indices] @ b[rhs_indices]``, as ``mx.gather_mm``, with one matmul for each expert.

    The indices count along the flattened batch axes, and broadcast. One that is out of range
    gives NaN. Half types are added in float32, on the CPU too. Only Metal has a use for
    ``sorted_indices``.

    >>> experts = mx.arange(3.0).reshape(3, 1, 1) * mx.ones((3, 4, 1))
    >>> ax.gather_mm(mx.ones((1, 4)), experts, rhs_indices=mx.array([2, 0, 3])).flatten()
    array([8, 0, nan], dtype=float32)
    """
    op = "gather_mm"
    device = to_device(op, stream)
    with mx.stream(device if stream is None else stream):
        left, right = to_floats(op, "a", a, device), to_floats(op, "b", b, device)
        if min(left.ndim, right.ndim) == 0 or left.shape[-1] != right.shape[-2:][0]:
            raise ValueError(
                f"[{op}] a of shape {left.shape} and b of shape {right.shape} cannot be multiplied."
            )
        added = [axis for axis, each in [(-2, left), (-1, right)] if each.ndim == 1]
        left = left[None] if left.ndim == 1 else left
        right = right[:, None] if right.ndim == 1 else right
        call = _Call(op, left, right.shape[:-2], lhs_indices, rhs_indices)
        if not (call.has_rows and right.size):
            shape = *call.batch, left.shape[-2], right.shape[-1]
            result = mx.zeros(shape, mx.result_type(left, right))
        elif on_metal():
            result = call.by_mlx(mx.gather_mm, [right], sorted_indices)
        else:
            result = call.by_experts(lambda routing, rows: routing.matmul(rows, _stack(right)))
        return result.squeeze(added)


def gather_qmm(
    x: "ArrayLike",
    w: "ArrayLike",
    /,
    scales: "ArrayLike",
    biases: "ArrayLike | None" = None,
    lhs_indices: "ArrayLike | None" = None,
    rhs_indices: "ArrayLike | None" = None,
    transpose: bool = True,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "affine",
    global_scale: "ArrayLike | None" = None,
    *,
    sorted_indices: bool = False,
    stream: "StreamOrDevice" = None,
) -> mx.array:
    """``gather_mm`` for weights from ``mx.quantize``, as ``mx.gather_qmm``, in every mode.

    The CPU dequantizes a tile at a time. CUDA dequantizes at most 512 MiB at a time, unless the
    experts have few rows. Nothing dequantized is kept for the backward pass. ``x`` has a
    gradient, and in the affine mode so have ``scales`` and ``biases``.

    >>> tables = mx.quantize(mx.arange(3.0).reshape(3, 1, 1) * mx.ones((3, 1, 64)))
    >>> ax.gather_qmm(mx.ones((1, 64)), *tables, rhs_indices=mx.array([2, 1])).flatten()
    array([128, 64], dtype=float32)
    """
    op = "gather_qmm"
    device = to_device(op, stream)
    with mx.stream(device if stream is None else stream):
        left = to_floats(op, "x", x, device)
        given = {"w": w, "scales": scales} | ({} if biases is None else {"biases": biases})
        arrays = {"x": left} | {name: to_array(op, name, a) for name, a in given.items()}
        for name, a in arrays.items():
            if a.ndim < 2:
                raise ValueError(f"[{op}] {name} must have at least two axes, got {a.shape}.")
        _, *tables = arrays.values()
        call = _Call(op, left, tables[0].shape[:-2], lhs_indices, rhs_indices)
        stacks, form = [*map(_stack, tables)], (transpose, group_size, bits, mode)
        gains = None if global_scale is None else _gains(global_scale, mode, call.count)

        def multiply(routing: Routing, rows: mx.array) -> mx.array:
            if gains is None:
                return routing.quantized_matmul(rows, stacks, form)
            wide = routing.quantized_matmul(rows.astype(mx.float32), stacks, form)
            return (wide * gains[routing.experts, None]).astype(rows.dtype)

        # This one is never evaluated. It checks the rest, and gives the width and the type.
        first = Routing.of(mx.zeros((1, 1), mx.uint32), call.count)
        like = multiply(first, mx.zeros((1, left.shape[-1]), left.dtype))
        if not call.has_rows:
            return mx.zeros((*call.batch, left.shape[-2], like.shape[1]), like.dtype)
        if not on_metal():
            return call.by_experts(multiply)
        options: dict[str, Any] = dict(
            zip(["transpose", "group_size", "bits", "mode"], form, strict=True)
        )
        options["global_scale"] = global_scale
        theirs = partial(mx.gather_qmm, **options)
        return call.by_mlx(theirs, tables, sorted_indices)


def _stack(a: mx.array) -> mx.array:
    return a[None] if a.ndim == 2 else a.flatten(0, -3)


def _gains(global_scale: "ArrayLike", mode: str, count: int) -> mx.array:
    scale = to_array("gather_qmm", "global_scale", global_scale)
    if (mode, scale.dtype, scale.size) != ("nvfp4", mx.float32, count):
        raise ValueError(
            "[gather_qmm] global_scale must have a float32 for each expert, in the nvfp4 mode."
        )
    return mx.stop_gradient(scale).flatten() / NVFP4_RANGE


class _Call:
    """Which matrix of `left` [..., M, K] meets which expert."""

    def __init__(
        self, op: str, left: mx.array, experts: tuple[int, ...], lhs: object, rhs: object
    ) -> None:
        if not _ext._has_fixed_shape(left):
            raise ValueError(f"[{op}] Its sort follows the shapes, so it cannot be shapeless.")
        self.left, self.count = left, math.prod(experts)
        self.given = [a is not None for a in (lhs, rhs)]
        self.lhs = _to_indices(op, "lhs_indices", lhs, left.shape[:-2])
        self.rhs = _to_indices(op, "rhs_indices", rhs, experts)
        try:
            self.batch = tuple(mx.broadcast_shapes(self.lhs.shape, self.rhs.shape))
        except ValueError:
            raise ValueError(
                f"[{op}] The indices, or the batch axes where there are none, have the shapes "
                f"{self.lhs.shape} and {self.rhs.shape}, which cannot be broadcast together."
            ) from None
        self.has_rows = math.prod(self.batch) * left.shape[-2] > 0

    def by_experts(self, multiply: Callable[[Routing, mx.array], mx.array]) -> mx.array:
        left, (rows, depth) = self.left, self.left.shape[-2:]
        if not self.given[0] and rows == 1 and left.shape[:-2] == (*self.batch[:-1], 1):
            choices = math.prod(self.batch[-1:])  # a token for several experts is not copied first
        else:
            choices = 1
            if self.given[0]:
                chosen, is_known = in_range(self.lhs, len(_stack(left)))
                left = _ext.embedding(
                    left.reshape(-1, rows * depth), mx.where(is_known, chosen, len(_stack(left)))
                ).reshape(*chosen.shape, rows, depth)
            left = mx.broadcast_to(left, (*self.batch, rows, depth))
        indices = mx.broadcast_to(self.rhs[..., None], (*self.batch, rows))
        routing = Routing.of(indices.reshape(-1, choices), self.count)
        result = routing.unsort(multiply(routing, routing.spread(left.reshape(-1, depth))))
        return result.reshape(*self.batch, rows, -1)

    def by_mlx(
        self, theirs: Callable[..., mx.array], right: list[mx.array], is_sorted: bool
    ) -> mx.array:
        """It would read outside the arrays. An index that is too large keeps its place in order."""
        indices, is_known = {}, mx.array(True)
        counts = len(_stack(self.left)), self.count
        for i, (name, a) in enumerate([("lhs_indices", self.lhs), ("rhs_indices", self.rhs)]):
            if self.given[i]:
                chosen, inside = in_range(a, counts[i])
                indices[name] = mx.where(inside | (a < 0), chosen, counts[i] - 1)
                is_known &= inside
        # Its gradients need a batch axis.
        operands = (a[None] if a.ndim == 2 else a for a in (self.left, *right))
        result = theirs(*operands, **indices, sorted_indices=is_sorted)
        result = result.reshape(*self.batch, *result.shape[-2:])
        return mx.where(is_known[..., None, None], result, math.nan)


def _to_indices(op: str, name: str, given: object, batch: tuple[int, ...]) -> mx.array:
    if given is None:
        return mx.arange(math.prod(batch), dtype=mx.uint32).reshape(batch)
    indices = to_array(op, name, given)
    if not mx.issubdtype(indices.dtype, mx.integer):
        raise TypeError(f"[{op}] {name} must have an integer type, got {indices.dtype}.")
    if indices.size and not math.prod(batch):
        raise ValueError(f"[{op}] {name} has no matrix to choose, since the batch is {batch}.")
    return indices
