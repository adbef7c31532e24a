"""A layer of experts, from its arrays: in, an activation, and out.

Arrays of the model's width have a row for each of a token's experts, so they are the largest, and
the backward pass keeps none. It gathers the inputs again. And a token's weights are applied before
the last matmul, where their gradient needs only the hidden rows.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._checkpointing import checkpointed
from mlx_axpby._experts.routing import Format, Routing
from mlx_axpby._fuse import fuse
from mlx_axpby._lora import factors

Arrays = dict[str, mx.array]

_add: Callable[..., mx.array] = fuse(lambda a, b: a + b)
_multiply = fuse(lambda a, b: a * b)


@dataclass(frozen=True)
class Projection:
    """A linear layer for each expert."""

    #: `weight` [E, out, in], or its tables `weight`, `scales` and `biases`; `bias` [E, out];
    #: `lora_a` [E, rank, in] and `lora_b` [E, out, rank].
    arrays: Arrays
    #: None if the weight is dense.
    form: Format | None = None
    scale: float = 1.0
    #: Of the adapter's input, if any is dropped.
    dropout: Callable[[mx.array], mx.array] | None = None
    #: Whether the adapter multiplies as `ax.lora` does, or in its own type.
    is_narrow: bool = True

    @property
    def experts(self) -> int:
        return len(self.arrays["weight"])

    def floats(self) -> Arrays:
        return {k: a for k, a in self.arrays.items() if mx.issubdtype(a.dtype, mx.floating)}

    def using(self, floats: Arrays) -> "Projection":
        return replace(self, arrays=self.arrays | floats)

    def __call__(self, routing: Routing, rows: mx.array, dropped: mx.array | None) -> mx.array:
        """[R, in] to [R, out], without the bias."""
        arrays = self.arrays
        if self.form is None:
            y = routing.matmul(rows, arrays["weight"].swapaxes(1, 2))
        else:
            tables = [arrays[name] for name in ("weight", "scales", "biases") if name in arrays]
            y = routing.quantized_matmul(rows, tables, self.form)
        if "lora_a" not in arrays:
            return y
        x = rows if dropped is None else dropped
        a, b = (arrays[name].swapaxes(1, 2) for name in ("lora_a", "lora_b"))
        x = x if self.is_narrow else x.astype(mx.result_type(x, a))
        update = routing.matmul(*factors(x, a, b, self.scale, y.dtype, routing.matmul))
        return _add(y, update).astype(mx.result_type(y, rows))

    def with_bias(self, routing: Routing, y: mx.array) -> mx.array:
        bias = self.arrays.get("bias")
        return y if bias is None else _add(y, _ext.embedding(bias, routing.experts))


class Experts:
    """One call of the layer, on `x` [T, D] with `indices` [T, k]."""

    def __init__(
        self,
        x: mx.array,
        indices: mx.array,
        first: Sequence[Projection],
        activation: Callable[..., mx.array],
        last: Projection,
    ) -> None:
        self.indices, self.last = copy(indices), last
        self.routing = routing = Routing.of(indices, last.experts)
        # As mlx-lm gives them, each row is a matrix.
        hidden = activation(*(a[:, None] for a in _project_tokens(routing, first, x)))
        self.hidden = hidden.squeeze(1)  # [R, H]
        self.kept = None
        if last.dropout is not None:
            # A token's mask is drawn in one piece, so it does not depend on the other tokens.
            ones = mx.ones((len(x), self.hidden.size // len(x)), self.hidden.dtype)
            self.kept = routing.sort(last.dropout(ones).reshape(self.hidden.shape))

    def each(self) -> mx.array:
        """[T * k, D]: what each expert gives."""
        routing, last = self.routing, self.last
        return routing.unsort(last.with_bias(routing, self._project(last, self.hidden)))

    def mixed(self, weights: mx.array) -> mx.array:
        """[T, D]: their sum for each token, with `weights` [T, k]."""
        routing, last = self.routing, self.last

        def mix(hidden: mx.array, gains: mx.array, floats: Arrays) -> mx.array:
            scaled = _multiply(hidden, gains).astype(hidden.dtype)
            return routing.collect(self._project(last.using(floats), scaled))

        y: mx.array = checkpointed(
            mix, self.hidden, routing.sort(weights.reshape(-1, 1)), last.floats()
        )
        if "bias" not in last.arrays:
            return y
        is_chosen = self.indices[..., None] == mx.arange(last.experts)  # [T, k, E]
        shares = (is_chosen * weights[..., None]).sum(1)
        return _ext.addmm(y, shares, last.arrays["bias"])

    def _project(self, last: Projection, rows: mx.array) -> mx.array:
        return last(self.routing, rows, None if self.kept is None else rows * self.kept)


def _project_tokens(routing: Routing, projections: Sequence[Projection], x: mx.array) -> Any:
    """A checkpoint computes again only what a gradient reads, and that is no large matmul."""

    def project(x: mx.array, dropped: list[Any], floats: list[Arrays]) -> list[mx.array]:
        rows, results = routing.spread(x), []
        for projection, its_x, its_floats in zip(projections, dropped, floats, strict=True):
            own = projection.using(its_floats)
            its_rows = None if its_x is None else routing.spread(its_x)
            results.append(own.with_bias(routing, own(routing, rows, its_rows)))
        return results

    dropped = [None if each.dropout is None else each.dropout(x) for each in projections]
    return checkpointed(project, x, dropped, [each.floats() for each in projections])
