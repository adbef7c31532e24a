"""A layer is swapped by giving it a subclass of its class, which has other methods.

The layer stays the same object with the same contents, so its parameters, what is frozen, and
every reference to it are untouched, and `isinstance` says what it said.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from mlx.nn.layers.base import Module

from mlx_axpby._patch.swap import Swap


def _unless_generating(ours: Callable[..., Any], original: type) -> Callable[..., Any]:
    """On a GPU a token of generation is bound by the host, where MLX's ops cost less than ours.

    Its axis of positions has length 1, and comes before or after that of the heads. This runs
    hundreds of times for a token, so it calls no helper and packs no arguments that it need not.
    """

    def plain(layer: Module, x: Any) -> Any:
        generates = not layer._training and 1 in getattr(x, "shape", ())[1:-1]
        return (original.__call__ if generates else ours)(layer, x)

    def with_options(layer: Module, *args: Any, **kwargs: Any) -> Any:
        generates = not layer._training and args and 1 in args[0].shape[1:-1]
        return (original.__call__ if generates else ours)(layer, *args, **kwargs)

    return plain if ours.__code__.co_argcount == 2 else with_options


@cache
def swapped_class(swaps: tuple[Swap, ...], original: type, for_gpu: bool = False) -> type:
    def reduce(layer: Module, protocol: int) -> tuple[Any, ...]:
        # For pickle, which would look for this class by its name, and find the original.
        return (_new_layer, (swaps, original, for_gpu), *object.__reduce_ex__(layer, protocol)[2:])

    members: dict[str, Any] = {"__reduce_ex__": reduce, "_axpby_swaps": swaps}
    for swap in swaps:
        wraps = for_gpu and not swap.handles_generation
        members[swap.method] = _unless_generating(swap.call, original) if wraps else swap.call
    # Generation is bound by the host, so a `call` reads these and calls no helper.
    members |= {"_axpby_original": original, "_axpby_for_gpu": for_gpu}
    return type(original.__name__, (original,), {"__module__": __name__, **members})


def _new_layer(swaps: tuple[Swap, ...], original: type, for_gpu: bool = False) -> Module:
    layer: Module = dict.__new__(swapped_class(swaps, original, for_gpu))
    return layer


def swaps_of(layer: Module) -> tuple[Swap, ...]:
    swaps: tuple[Swap, ...] = vars(type(layer)).get("_axpby_swaps", ())
    return swaps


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
