"""Gradient checkpointing that draws the same random numbers when it recomputes a layer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.utils import tree_flatten

from mlx_axpby._checkpointing import checkpointed
from mlx_axpby._ext import _assign_array, _label_of
from mlx_axpby._patch.classes import set_classes

PLAIN = (mx.array, str, int, float, type(None))


@contextmanager
def recomputing(layers: Sequence[Module]) -> Iterator[None]:
    """Meanwhile, these layers keep only their inputs for the backward pass."""
    before = [(layer, type(layer)) for layer in layers]
    set_classes([(layer, _checkpointed(cls)) for layer, cls in before])
    try:
        yield
    finally:
        set_classes(before)


@cache
def _checkpointed(cls: Any) -> type:
    def call(layer: Module, *args: Any, **keywords: Any) -> Any:
        random_state: Any = mx.random.state
        is_first_pass = True
        given: dict[Any, Any] = dict(enumerate(args)) | keywords
        leaves: Any = tree_flatten(given)
        if not all(isinstance(leaf, PLAIN) for _, leaf in leaves):
            # Arrays may leave through such an object, as afm7's keys do, and would get no gradient.
            return cls.__call__(layer, *args, **keywords)
        # As an argument of the checkpoint, an [L, L] mask would be computed, though never read.
        masks = {k: a for k, a in given.items() if isinstance(a, mx.array) and _label_of(a)}

        def of_inputs(parameters: Any, key: mx.array, values: list[Any]) -> Any:
            nonlocal is_first_pass
            outer_key, outer_parameters = copy(random_state[0]), layer.trainable_parameters()
            _assign_array(random_state[0], mx.stop_gradient(key))
            own = dict(zip(given, values, strict=True)) | masks
            positional = [own.pop(i) for i in range(len(args))]
            result = cls.__call__(layer.update(parameters), *positional, **own)
            layer.update(outer_parameters)
            if not is_first_pass:  # the first moves the state on, as a plain call would
                _assign_array(random_state[0], outer_key)
            is_first_pass = False
            return result

        key = mx.stop_gradient(random_state[0])
        values = [None if name in masks else value for name, value in given.items()]
        return checkpointed(of_inputs, layer.trainable_parameters(), key, values)

    return type(cls.__name__, (cls,), {"__call__": call})
