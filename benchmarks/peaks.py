"""The memory that a call needs."""

from collections.abc import Callable

import mlx.core as mx


def peak_of(call: Callable[[], object]) -> int:
    """MLX runs ahead of the device and holds more than it needs, unless it is over its limit."""
    mx.synchronize()
    limit = mx.set_memory_limit(2**20)
    mx.reset_peak_memory()
    call()
    mx.set_memory_limit(limit)
    return mx.get_peak_memory()
