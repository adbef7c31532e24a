"""`mx.checkpoint`, which frees what it has recomputed before the backward pass goes on.

For that, the second forward pass waits for the cotangents, and all the gradients are made together.
That of MLX 0.32.4 does neither.
"""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map

from mlx_axpby import _ext


def checkpointed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it. The arguments and the result are trees, which may hold more than arrays."""
    shell, result = _with_arrays(arguments, repeat(_HOLE)), None

    def flat(*arrays: mx.array) -> list[mx.array]:
        nonlocal result
        found = function(*_with_arrays(shell, arrays))
        result = _with_arrays(found, repeat(_HOLE))
        return _arrays_of(found)

    def gradients(primals: Any, cotangents: list[mx.array], outputs: Any) -> list[mx.array]:
        late: Any = mx.depends(_arrays_of(primals), [*outputs, *cotangents])
        return mx.vjp(flat, late, cotangents)[1]

    custom: Any = mx.custom_function(flat)
    custom.vjp(gradients)
    arrays = _arrays_of(arguments)
    floats = {i: a for i, a in enumerate(arrays) if mx.issubdtype(a.dtype, mx.floating)}
    tied = dict(zip(floats, _ext._with_tied_gradients([*floats.values()]), strict=True))
    outputs = custom(*(dict(enumerate(arrays)) | tied).values())
    return _with_arrays(result, outputs)


#: Where a tree had an array. The closures live as long as the graph, so they must hold none.
_HOLE = object()


def _arrays_of(tree: Any) -> list[mx.array]:
    named: Any = tree_flatten(tree)
    return [leaf for _, leaf in named if isinstance(leaf, mx.array)]


def _with_arrays(tree: Any, arrays: Iterable[object]) -> Any:
    left = iter(arrays)
    return tree_map(lambda a: next(left) if a is _HOLE or isinstance(a, mx.array) else a, tree)
