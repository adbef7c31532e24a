"""A short convolution of each channel by itself, as one fused program in each direction."""

from functools import reduce
from operator import add
from typing import Any

import mlx.core as mx

from mlx_axpby._fuse import fuse
from mlx_axpby._padding import padded

#: A program takes twelve arrays: a slice and a weight for each tap, the positions and a bias.
MOST_TAPS = 5


def convolve(x: mx.array, weight: mx.array, positions: mx.array | None = None) -> mx.array:
    """From x [B, K - 1 + T, C] and a weight [C, K, 1] to [B, T, C], as `mx.conv1d` with C groups.

    With `positions` [T], of each token in its row, a token reads nothing before that row.
    """
    taps, dtype = weight.shape[1], mx.result_type(x, weight)
    length = x.shape[1] - taps + 1
    places = None if positions is None else positions.astype(mx.float32)[:, None]

    def inputs_of(x: mx.array) -> list[mx.array]:
        """The last is the token itself."""
        return [x[:, i : i + length] for i in range(taps)]

    def weights_of(weight: mx.array) -> list[mx.array]:
        return list(mx.contiguous(weight[:, :, 0].T))

    def seen(term: mx.array, tap: int, places: mx.array | None) -> mx.array:
        return term if places is None else mx.where(places >= taps - 1 - tap, term, 0)

    def forward(x: mx.array, weight: mx.array) -> mx.array:
        def program(inputs: Any, weights: Any, places: Any) -> Any:
            return reduce(add, (seen(inputs[i] * weights[i], i, places) for i in range(taps)))

        result: mx.array = fuse(program)(inputs_of(x), weights_of(weight), places)
        return result

    def backward(primals: Any, cotangent: mx.array, _: mx.array) -> list[mx.array]:
        """An input is read by the tokens from its own on, up to the end of its row."""
        x, weight = primals
        wider = padded(cotangent, 1, length + 2 * (taps - 1), taps - 1)
        later = [wider[:, taps - 1 - i :][:, : x.shape[1]] for i in range(taps)]

        def program(later: Any, weights: Any, left: Any) -> Any:
            terms = (later[i] * weights[i] for i in range(taps))
            # `left` counts the tokens that follow in the row.
            return reduce(add, (seen(term, i, left) for i, term in enumerate(terms)))

        def of_tap(tap: int, part: mx.array) -> mx.array:
            def total(a: mx.array, b: mx.array, places: Any) -> mx.array:
                return seen(a * b, tap, places).sum((0, 1))

            return fuse(total)(part, cotangent, places)

        of_x = fuse(program)(later, weights_of(weight), _left_in_row(positions, taps))
        of_weight = mx.stack([of_tap(*pair) for pair in enumerate(inputs_of(x))], 1)[..., None]
        return [of_x.astype(x.dtype), of_weight.astype(weight.dtype)]

    function: Any = mx.custom_function(forward)
    function.vjp(backward)
    result: mx.array = function(x.astype(dtype), weight.astype(dtype))
    return result


def _left_in_row(positions: mx.array | None, taps: int) -> mx.array | None:
    """[K - 1 + T, 1]: how many tokens follow an input in its row, up to K - 1. -1 for padding."""
    if positions is None:
        return None
    wider = padded(positions.astype(mx.float32), 0, len(positions) + 2 * (taps - 1), taps - 1, -1)
    reached = [wider[i:][: len(positions) + taps - 1] >= i for i in range(taps)]
    return (mx.stack(reached).sum(0) - 1).astype(mx.float32)[:, None]
