"""What `patch` needs to know about one kind of layer, and ways to recognise one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module


@dataclass(frozen=True)
class Specimen:
    """A small layer of the class to be swapped, and an input for it."""

    layer: Module
    input: mx.array


@dataclass(frozen=True)
class Swap:
    #: One of `KINDS`. Several swaps may share one.
    kind: str
    #: Whether the report should account for this layer, swapped or not.
    concerns: Callable[[Module], bool]
    #: Why such a layer must stay as it is, or None.
    objection: Callable[[Module], str | None]
    #: The layer's new `__call__`.
    call: Callable[..., Any]
    #: What is tried in the layer's place. It must not draw on MLX's global random state.
    specimen: Callable[[Module], Specimen]
    #: For the report: what changes in this layer, its arithmetic above all. Layers of one class
    #: with the same description share a trial.
    describe: Callable[[Module], str]
    #: Whether it moves fewer bytes or holds less memory than the original, whatever the device.
    leaner: bool


def foreign_call(layer: Module, known: str) -> str | None:
    """An objection, unless the layer's `__call__` is the one written in the class of this name.

    Classes go by their names, so that recognising mlx-lm's does not import it.
    """
    module, _, name = known.rpartition(".")
    owner = next((cls for cls in type(layer).__mro__ if "__call__" in vars(cls)), None)
    if owner is None or (owner.__module__, owner.__qualname__) != (module, name):
        return f"{type(layer).__name__} does not have the __call__ of {name}"
    # A wrapper may copy a function's names, but it has globals of its own.
    if getattr(vars(owner)["__call__"], "__globals__", {}).get("__name__") != module:
        return f"the __call__ of {name} has been replaced"
    return None


def noise(seed: int, *shape: int, dtype: mx.Dtype = mx.float32) -> mx.array:
    """Normal values for a specimen."""
    return mx.random.normal(shape, key=mx.random.key(seed)).astype(dtype)
