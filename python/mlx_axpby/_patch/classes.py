"""A layer is patched by giving it a subclass of its class, which has other methods.

The layer stays the same object with the same contents, so its parameters, what is frozen, and
every reference to it are untouched, and `isinstance` says what it said.
"""

import inspect
from copy import copy
from functools import cache, wraps
from types import FunctionType
from typing import Any

from mlx.nn.layers.base import Module

from mlx_axpby import _ext
from mlx_axpby._info import on_gpu
from mlx_axpby._patch.rebind import View
from mlx_axpby._patch.swap import Function, Swap
from mlx_axpby._patch.table import SWAPS


def methods_of(cls: type) -> dict[str, Function]:
    """Those that a forward pass may call."""
    members = {name: m for base in reversed(cls.__mro__) for name, m in vars(base).items()}
    return {
        name: member
        for name, member in members.items()
        if isinstance(member, FunctionType) and name not in vars(Module)
    }


def takes_cache(cls: type) -> bool:
    call = methods_of(cls).get("__call__")
    return call is not None and "cache" in inspect.signature(call).parameters


def copy_default_children(layer: Module) -> None:
    """A child that is a default argument, such as the experts' activation, is in other models too.

    One that holds arrays stays shared, since training would tell the copy from it.
    """
    inits = (vars(cls).get("__init__") for cls in type(layer).__mro__)
    defaults = [value for init in inits for value in getattr(init, "__defaults__", None) or ()]
    for name, child in layer.items():
        if isinstance(child, Module) and not child and any(child is each for each in defaults):
            layer[name] = copy(child)


def _stock_when_generating(ours: Function, theirs: Function) -> Function:
    """On a GPU, generation is bound by the host, where MLX's ops cost less than ours."""
    place = list(inspect.signature(theirs).parameters).index("cache")

    @wraps(theirs)
    def call(*args: Any, **keywords: Any) -> Any:
        given = args[place] if place < len(args) else keywords.get("cache")
        caches = given if isinstance(given, list) else [given]
        if all(each is None for each in caches) or not on_gpu():
            return ours(*args, **keywords)
        before = _ext._run_stock_methods(True)
        try:
            return theirs(*args, **keywords)
        finally:
            _ext._run_stock_methods(before)

    return call


@cache
def patched_class(original: type, swaps: tuple[Swap, ...], is_entry: bool) -> type:
    """With `is_entry`, a call with a cache is taken for generation."""

    def reduce(layer: Module, protocol: int) -> tuple[Any, ...]:
        # For pickle, which would look for this class by its name, and find the original.
        recipe = (original, tuple(map(SWAPS.index, swaps)), is_entry)
        return (_new_layer, recipe, *object.__reduce_ex__(layer, protocol)[2:])

    view = View({name: swap for swap in swaps for name in swap.replaces})
    members: dict[str, Any] = {"_axpby_original": original, "_axpby_swaps": swaps}
    members |= {"__reduce_ex__": reduce, "__module__": original.__module__}
    for name, theirs in methods_of(original).items():
        ours = view(theirs)
        if is_entry and name == "__call__":
            ours = _stock_when_generating(ours, theirs)
        if ours is not theirs:
            members[name] = _ext._patched_method(original, name, theirs, ours)
    return type(original.__name__, (original,), members)


def _new_layer(original: type, places: tuple[int, ...], is_entry: bool) -> Module:
    layer: Module = dict.__new__(patched_class(original, tuple(SWAPS[i] for i in places), is_entry))
    return layer


def set_classes(changes: list[tuple[Module, type]]) -> None:
    """All of them, or none."""
    before = [(layer, type(layer)) for layer, _ in changes]
    try:
        for layer, cls in changes:
            layer.__class__ = cls
    except BaseException:
        for layer, cls in before:
            object.__setattr__(layer, "__class__", cls)
        raise
