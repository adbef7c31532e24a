"""`gated_delta_update`: checks a call, and gives it to MLX's fused kernel or to `chunks.py`."""

from functools import cache
from typing import TYPE_CHECKING, Any

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._arguments import to_array, to_device, to_floats
from mlx_axpby._delta import chunks
from mlx_axpby._info import on_gpu

if TYPE_CHECKING:
    from mlx_axpby._ext import ArrayLike, StreamOrDevice

OP = "gated_delta_update"
#: The tokens of the trial of MLX's kernel, and the share of a result's norm by which it may differ.
TRIAL_LENGTH, TRIAL_ERROR = 80, 0.05


def gated_delta_update(
    q: "ArrayLike",
    k: "ArrayLike",
    v: "ArrayLike",
    gamma: "ArrayLike",
    beta: "ArrayLike",
    initial_state: "ArrayLike | None" = None,
    mask: "ArrayLike | None" = None,
    *,
    stream: "StreamOrDevice" = None,
) -> list[mx.array]:
    """The gated delta rule, a chunk of tokens at a time. It keeps no state for each token.

    It is ``mx.fast.gated_delta_update``. For each token, the state ``S`` becomes ``gamma * S``,
    then ``S + beta * outer(v - S @ k, k)``, and the output is ``S @ q``.

    Args:
        q: ``[B, T, Hk, Dk]``.
        k: ``[B, T, Hk, Dk]``.
        v: ``[B, T, Hv, Dv]``, where ``Hk`` divides ``Hv``.
        gamma: The decays, not their logarithms: ``[B, T, Hv]``, or ``[B, T, Hv, Dk]``.
        beta: ``[B, T, Hv]``.
        initial_state: ``[B, Hv, Dv, Dk]``. The default is zeros.
        mask: Bool ``[B, T]``. A token that is false leaves the state as it is, and gives 0.

    Returns:
        The outputs ``[B, T, Hv, Dv]``, and the last state, in float32 unless they are float64.

    References:
        Yang et al., "Gated Delta Networks: Improving Mamba2 with Delta Rule", 2024.

    >>> k, v, half = mx.ones((1, 2, 1, 1)), mx.full((1, 2, 1, 1), 8.0), mx.full((1, 2, 1), 0.5)
    >>> ax.gated_delta_update(k, k, v, half, half)[0].flatten()
    array([4, 5], dtype=float32)
    """
    device = to_device(OP, stream)
    with mx.stream(device if stream is None else stream):
        given = {"q": q, "k": k, "v": v, "gamma": gamma, "beta": beta}
        given |= {} if initial_state is None else {"initial_state": initial_state}
        arrays = {name: to_floats(OP, name, a, device) for name, a in given.items()}
        kept = None if mask is None else to_array(OP, "mask", mask)
        _check(arrays, kept)
        dtype = mx.result_type(*(arrays[name] for name in "qkv"))
        wide = mx.result_type(dtype, mx.float32)
        (rows, length, heads, size), width = arrays["v"].shape, arrays["k"].shape[3]
        state = arrays.pop("initial_state", mx.zeros((rows, heads, size, width))).astype(wide)
        if not (length and state.size):
            return [mx.zeros(arrays["v"].shape, dtype), state]

        inputs = [a.astype(dtype if name in "qkv" else wide) for name, a in arrays.items()]
        if kept is not None:
            inputs = [
                mx.where(kept.reshape(rows, length, *[1] * (a.ndim - 2)), a, neutral)
                for a, neutral in zip(inputs, chunks.NEUTRAL, strict=True)
            ]
        if on_gpu() and _mlx_has_it(dtype, *(a.shape[2:] for a in inputs)):
            return _by_mlx(inputs, state)
        return chunks.update(inputs, state)


def _check(arrays: dict[str, mx.array], mask: mx.array | None) -> None:
    for name in "qkv":
        if arrays[name].ndim != 4:
            raise ValueError(
                f"[{OP}] {name} must have the axes [batch, tokens, heads, features], got shape "
                f"{arrays[name].shape}."
            )
    if not all(map(_ext._has_fixed_shape, arrays.values())):
        raise ValueError(f"[{OP}] Its chunks follow the shapes, so it cannot be shapeless.")
    (rows, length, groups, width), (heads, size) = arrays["q"].shape, arrays["v"].shape[2:]
    allowed: dict[str, list[tuple[int, ...]]] = {
        "k": [(rows, length, groups, width)],
        "v": [(rows, length, heads, size)],
        "gamma": [(rows, length, heads), (rows, length, heads, width)],
        "beta": [(rows, length, heads)],
        "initial_state": [(rows, heads, size, width)],
        "mask": [(rows, length)],
    }
    for name, a in (arrays | ({} if mask is None else {"mask": mask})).items():
        if name in allowed and a.shape not in allowed[name]:
            shapes = " or ".join(map(str, allowed[name]))
            raise ValueError(f"[{OP}] {name} must have the shape {shapes}, got {a.shape}.")
    if groups == 0 or heads % groups:
        raise ValueError(f"[{OP}] k has {groups} heads, which must divide v's {heads}.")
    if mask is not None and mask.dtype != mx.bool_:
        raise TypeError(f"[{OP}] mask must be bool, got {mask.dtype}.")


def _by_mlx(inputs: list[mx.array], state: mx.array) -> list[mx.array]:
    q, k, v, gamma, beta = inputs
    return mx.fast.gated_delta_update(q, k, v, gamma, beta, state)


@cache
def _mlx_has_it(dtype: mx.Dtype, *shapes: tuple[int, ...]) -> bool:
    """Whether it has a fused backward pass for tokens of these shapes, which agrees with ours."""
    keys = iter(mx.random.split(mx.random.key(0), len(shapes)))
    q, k, v, gamma, beta = (
        mx.random.uniform(shape=(1, TRIAL_LENGTH, *shape), key=next(keys)) for shape in shapes
    )
    q, k, v = (((2 * a - 1) * a.shape[3] ** -0.5).astype(dtype) for a in (q, k, v))
    inputs = [q, k, v, mx.clip(1.5 * gamma - 0.1, 0, 1), beta]  # some gates are 0, and some 1
    state = mx.zeros((1, *v.shape[2:], k.shape[3]))

    def both_passes(update: Any) -> list[mx.array]:
        results, gradients = mx.vjp(update, inputs, [v, state + 1])
        return [a.astype(mx.float32).flatten() for a in (*results, *gradients)]

    try:
        theirs = both_passes(lambda *a: _by_mlx(list(a), state))
        if not any(name == "GatedDeltaUpdateVJP" for _, _, name, _ in _ext._graph_of(theirs[-1])):
            return False
        ours = both_passes(lambda *a: chunks.update(list(a), state))
        pairs = zip(theirs, ours, strict=True)
        return all(mx.linalg.norm(a - b) <= TRIAL_ERROR * mx.linalg.norm(b) for a, b in pairs)
    except (ValueError, RuntimeError):  # MLX has no other way to say that it lacks a kernel
        return False
