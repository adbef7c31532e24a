"""A lazy result that knows how it was made, so that the op which follows can be made with it."""

from copy import copy
from typing import Any

import mlx.core as mx

from mlx_axpby import _ext


def is_float(a: object) -> bool:
    return isinstance(a, mx.array) and mx.issubdtype(a.dtype, mx.floating)


class Deferred(mx.array):
    """An array like any other. A subclass overrides the op that it has a short cut for."""

    def __init__(self, value: mx.array) -> None:
        self._value = value
        super().__init__(0)
        _ext._assign_array(self, value)

    def is_unchanged(self) -> bool:
        """Not after `+=`, or an assignment to some of its elements."""
        return _ext._is_same_array(self, self._value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy, (copy(self),)  # as a plain array
