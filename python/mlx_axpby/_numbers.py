"""Sees a Python number before MLX rounds it to the half type of the array that it meets.

`fuse` learns most numbers by calling its function in float32. A captured half array and the result
of a cast stay half in that call too. For a function that has those, MLX's arithmetic is wrapped for
the length of one more call. The wrappers change no value, and other threads pass through them.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mlx.core as mx

from mlx_axpby._ext import _keep_number

OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
FUNCTIONS = [
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "divmod", "power"),
    *("maximum", "minimum", "clip", "where", "logaddexp", "arctan2"),
]
WRAPPED = [
    *((mx.array, f"__{side}{name}__") for name in OPERATORS for side in ("", "r", "i")),
    *((mx, name) for name in FUNCTIONS),
]

_wrapping = threading.RLock()


def _keeping_numbers(function: Callable[..., Any], unpromoted: int) -> Callable[..., Any]:
    """Its first `unpromoted` arguments have no part in the result's dtype."""

    def wrapper(*args: Any, **keywords: Any) -> Any:
        operands = [*args[unpromoted:], *keywords.values()]
        dtypes = [a.dtype for a in operands if isinstance(a, mx.array)]
        if not dtypes or (dtype := mx.result_type(*dtypes)) not in (mx.float16, mx.bfloat16):
            return function(*args, **keywords)

        def kept(a: Any) -> Any:
            return _keep_number(float(a), dtype) if isinstance(a, int | float) else a

        named = {name: kept(a) for name, a in keywords.items()}
        return function(*args[:unpromoted], *map(kept, args[unpromoted:]), **named)

    return wrapper


@contextmanager
def _wrapped() -> Iterator[None]:
    originals = [(owner, name, vars(owner)[name]) for owner, name in WRAPPED if name in vars(owner)]
    try:
        for owner, name, function in originals:
            setattr(owner, name, _keeping_numbers(function, int(name == "where")))
        yield
    finally:
        for owner, name, function in originals:
            setattr(owner, name, function)


def call_keeping_numbers(function: Callable[..., Any], arguments: list[mx.array]) -> Any:
    with _wrapping, _wrapped():
        return function(*arguments)
