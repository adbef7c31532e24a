"""`fuse`: finds the arrays among a call's arguments. The extension does the rest."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import mlx.core as mx

from mlx_axpby._arguments import to_device, wrong_type
from mlx_axpby._ext import _fuse

if TYPE_CHECKING:
    from mlx_axpby._ext import StreamOrDevice

P = ParamSpec("P")
R = TypeVar("R")


def fuse(fn: Callable[P, R], *, stream: "StreamOrDevice" = None) -> Callable[P, R]:
    """A function that runs ``fn`` as one kernel, and its backward pass as one more.

    ``fn`` may use operators, the elementwise functions of ``mx``, ``ax`` and ``mlx.nn``,
    comparisons, ``where``, ``clip``, ``astype``, ``stop_gradient`` and broadcasting. It may return
    several arrays, or end in a reduction. Anything else is a ``ValueError`` that names it.

    Results have the shapes and dtypes of ``fn``'s. Half types are computed in float32 and rounded
    once, unless ``fn`` calls ``astype``. ``fn`` is traced at each call, once or twice, so what it
    captures is never stale and gets gradients. It should have no side effects.

    >>> @ax.fuse
    ... def mean_root(x, floor):
    ...     return mx.where(x > floor, mx.sqrt(x), 0).mean()
    >>> mx.value_and_grad(mean_root)(mx.array([4.0, -1.0]), 0)
    (array(1, dtype=float32), array([0.125, 0], dtype=float32))
    """
    if not callable(fn):
        raise wrong_type("fuse", "fn", "a function", fn)
    to_device("fuse", stream)

    @wraps(fn)
    def fused(*args: P.args, **keywords: P.kwargs) -> R:
        result: R
        if not keywords and set(map(type, args)) == {mx.array}:
            result = _fuse("fuse", fn, args, stream)  # type: ignore[arg-type]
            return result
        arrays: list[mx.array] = []
        _with_arrays((args, keywords), arrays.append)

        def of_arrays(*placeholders: mx.array) -> R:
            left = iter(placeholders)
            positional, named = _with_arrays((args, keywords), lambda _: next(left))
            return fn(*positional, **named)

        result = _fuse("fuse", of_arrays, tuple(arrays), stream)
        return result

    return fused


def _with_arrays(value: Any, replace: Callable[[mx.array], object]) -> Any:
    """Only plain containers are entered: a module is a dict too, and must stay a module."""
    if type(value) is dict:
        return {key: _with_arrays(item, replace) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_with_arrays(item, replace) for item in value)
    return replace(value) if isinstance(value, mx.array) else value
