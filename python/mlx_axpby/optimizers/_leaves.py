"""Pairs each gradient with its parameter and its state, and checks them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import mlx.core as mx

from mlx_axpby._arguments import wrong_type


class Leaf(NamedTuple):
    #: As `tree_flatten` gives it.
    path: str
    gradient: mx.array
    parameter: mx.array
    #: Empty if there is none yet.
    state: dict[str, mx.array]
    #: Whether the state lies where the gradients' nesting says, and so needs no new place.
    in_place: bool


def children(tree: Any) -> Any:
    """A dict of them, or None for a leaf."""
    if isinstance(tree, dict):
        return tree
    return dict(enumerate(tree)) if isinstance(tree, list | tuple) else None


def pair(gradients: Any, parameters: Any, state: Any) -> Iterator[Leaf]:
    """What the last two lack is None. They may have more than `gradients`."""

    def walk(gradients: Any, parameters: Any, here: Any, path: str) -> Iterator[Leaf]:
        if (inner := children(gradients)) is None:
            found = _as_loaded(state, path[1:]) if here is None else here
            yield Leaf(
                path[1:], gradients, parameters, found, isinstance(here, dict) and bool(here)
            )
            return
        of_parameters, of_state = children(parameters) or {}, children(here) or {}
        for key, item in inner.items():
            yield from walk(item, of_parameters.get(key), of_state.get(key), f"{path}.{key}")

    return walk(gradients, parameters, state, "")


def _as_loaded(state: Any, path: str) -> Any:
    """`tree_unflatten` makes a list of a dict with numbers for keys, and splits a key at dots."""
    for part in path.split("."):
        inner = children(state) or {}
        state = inner.get(part, inner.get(int(part)) if part.isdecimal() else None)
    return {} if state is None else state


def sort_keys(state: Any) -> None:
    """Orders every dict, in place, as its keys would be ordered after saving and loading.

    `mx.compile` pairs captured arrays by their order. With one order for each set of paths, a
    compiled step is right for any state that is assigned later.
    """

    def place(key: object) -> list[tuple[bool, int, str]]:
        return [(p.isdecimal(), int(p) if p.isdecimal() else 0, p) for p in str(key).split(".")]

    for item in (children(state) or {}).values():
        sort_keys(item)
    for key in sorted(state, key=place) if isinstance(state, dict) else ():
        state[key] = state.pop(key)


def check(op: str, leaf: Leaf, moments: Sequence[str]) -> None:
    path, gradient, parameter, state, _ = leaf
    if not isinstance(gradient, mx.array):
        raise wrong_type(op, f"the gradient of {path}", "an array", gradient)
    if not isinstance(parameter, mx.array):
        raise ValueError(f"[{op}] {path} has a gradient, but there is no such parameter.")
    if not isinstance(state, dict) or (state and not all(name in state for name in moments)):
        raise ValueError(f"[{op}] the state of {path} must be a dict with {', '.join(moments)}.")
    _check_like(op, "the parameter", path, parameter, parameter)
    _check_like(op, "the gradient of", path, gradient, parameter)
    for name in moments if state else ():
        _check_like(op, f"the state {name} of", path, state[name], parameter)


def _check_like(op: str, what: str, path: str, a: object, parameter: mx.array) -> None:
    if not isinstance(a, mx.array):
        raise wrong_type(op, f"{what} {path}", "an array", a)
    if not mx.issubdtype(a.dtype, mx.floating):
        raise TypeError(f"[{op}] {what} {path} must have a real float type, got {a.dtype}.")
    if a.shape != parameter.shape:
        raise ValueError(
            f"[{op}] {what} {path} has the shape {a.shape}, but the parameter has "
            f"{parameter.shape}."
        )


def merged(state: Any, gradients: Any, new: Iterator[dict[str, mx.array]]) -> Any:
    """`state` with a new dict for each gradient in turn. Its dicts are changed in place."""
    if (inner := children(gradients)) is None:
        return next(new)
    if isinstance(gradients, dict):
        into = state
        if not isinstance(state, dict):  # it is new, or has been loaded as a list
            into = {str(i): item for i, item in (children(state) or {}).items() if item}
        into.update({key: merged(into.get(key), item, new) for key, item in inner.items()})
        return into
    old = children(state) or {}
    return [
        *(merged(old.get(i), item, new) for i, item in inner.items()),
        *list(old.values())[len(inner) :],
    ]
