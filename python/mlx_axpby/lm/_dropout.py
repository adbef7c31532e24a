"""Dropout whose mask belongs to a token, and not to its place in a micro-batch.

So a run learns the same however its steps are joined, split, or shared among ranks.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.dropout import Dropout

from mlx_axpby._patch.classes import set_classes


def dropouts_of(model: Module) -> list[Module]:
    """Those that drop anything, in an order that does not vary."""
    named = sorted(model.named_modules(), key=lambda pair: pair[0])
    return [layer for _, layer in named if type(layer) is Dropout and layer._p_1 < 1]


@contextmanager
def dropping_by_token(layers: Sequence[Module], keys: mx.array) -> Iterator[None]:
    """`keys` is uint32 [positions, 2]: a random number for the step and the row, and the index."""
    numbers = {id(layer): i for i, layer in enumerate(layers)}

    def call(layer: Any, x: mx.array) -> mx.array:
        if x.size != len(keys) * x.shape[-1]:  # stock experts repeat and sort the tokens
            return Dropout.__call__(layer, x)
        own = keys + mx.array([numbers[id(layer)], 0], mx.uint32)
        kept = mx.vmap(lambda key: mx.random.bernoulli(layer._p_1, x.shape[-1:], key=key))(own)
        return (kept.reshape(x.shape) * x) * (1 / layer._p_1)  # type: ignore[no-any-return]

    # `patch` takes it for MLX's own class, which treats each row alone.
    by_token = type("Dropout", (Dropout,), {"__call__": call, "_axpby_original": Dropout})
    set_classes([(layer, by_token) for layer in layers])
    try:
        yield
    finally:
        set_classes([(layer, Dropout) for layer in layers])
