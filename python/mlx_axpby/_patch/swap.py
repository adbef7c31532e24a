"""The record of one function of ours that stands in for known functions of MLX or mlx-lm."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.utils import tree_flatten

Function = Callable[..., Any]
#: Small inputs, and how to call either function on them. Float inputs get gradients.
Sample = tuple[Function, list[mx.array]]


@dataclass(frozen=True, eq=False)
class Swap:
    #: The name by which `skip` and the report know it. Several swaps may share one.
    kind: str
    #: The functions that it replaces, as `known_as` gives them: ops, or the methods of a class.
    replaces: tuple[str, ...]
    #: For the report: what changes in a layer.
    note: str | Callable[[Module], str]
    #: Makes ours from theirs. If None, the swap only tells the report what is slow.
    make: Callable[[Function], Function] | None = None
    #: For the trial of a layer. It must not draw on MLX's global random state.
    sample: Callable[[Module], Sample] | None = None
    #: Whether it moves fewer bytes or holds less memory than theirs, whatever the device.
    saves_memory: bool = False
    #: Whether the default device has a use for it. If not, the report does not mention it.
    is_wanted: Callable[[], bool] = lambda: True
    #: Why a layer that has one of those functions must keep it, or None.
    objection: Callable[[Module], str | None] = lambda layer: None
    #: Whether a layer looks like its own, so that the report should say why it was left.
    resembles: Callable[[Module], bool] = lambda layer: False

    def note_on(self, layer: Module) -> str:
        return self.note if isinstance(self.note, str) else self.note(layer)


def known_as(function: object) -> str | None:
    """`module.qualified_name`, if this is the very object that its module defines by that name.

    So a function is known by identity, and yet mlx-lm need not be imported.
    """
    module, name = (getattr(function, key, None) or "" for key in ("__module__", "__qualname__"))
    defined = reduce(
        lambda a, part: getattr(a, part, None), name.split("."), sys.modules.get(module)
    )
    # A wrapper may copy a function's names, but it has globals of its own.
    home = getattr(function, "__globals__", {"__name__": module}).get("__name__")
    return f"{module}.{name}" if defined is function and home == module else None


def original_class(layer: Module) -> type:
    original: type = vars(type(layer)).get("_axpby_original", type(layer))
    return original


def call_of(layer: Module) -> str | None:
    return known_as(original_class(layer).__call__)


def swaps_of(layer: Module) -> tuple[Swap, ...]:
    swaps: tuple[Swap, ...] = vars(type(layer)).get("_axpby_swaps", ())
    return swaps


def dtype_of(layer: Module) -> mx.Dtype:
    """The narrowest of its float types, which its input is likely to have.

    The block-scaled formats have no float array. Their models are bfloat16 as a rule.
    """
    named: Any = tree_flatten(layer.parameters())
    floats = [a.dtype for _, a in named if mx.issubdtype(a.dtype, mx.floating)]
    return min(floats, key=lambda dtype: dtype.size, default=mx.bfloat16)


def width_of(layer: Module) -> int:
    """That of a norm's rows, which chooses its kernel."""
    weight = layer.get("weight")
    return weight.size if isinstance(weight, mx.array) and weight.ndim == 1 else 128


def noise(seed: int, *shape: int, dtype: mx.Dtype = mx.float32) -> mx.array:
    return mx.random.normal(shape, key=mx.random.key(seed)).astype(dtype)


def specimen(**attributes: Any) -> Module:
    """What a known method reads of its layer."""
    layer = Module()
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer
