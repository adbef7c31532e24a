"""Written by `make stubs` from the bindings."""

from typing import Any, TypeAlias

from mlx.core import Device, DeviceType, Stream, ThreadLocalStream, array

#: An array, or anything that ``mx.array`` takes.
ArrayLike: TypeAlias = array | Any
StreamOrDevice: TypeAlias = Stream | ThreadLocalStream | Device | DeviceType | None

def axpby(
    x: ArrayLike,
    y: ArrayLike,
    alpha: float | array,
    beta: float | array,
    *,
    stream: StreamOrDevice = None,
) -> array:
    """
    ``alpha * x + beta * y`` in one pass, as ``fma(alpha, x, beta * y)``.

    ``x`` and ``y`` broadcast and promote as in MLX; integers and bool give float32.
    Half types are computed in float32 and rounded once. ``0 * NaN`` is NaN.

    ``alpha`` and ``beta`` are real numbers or one-element arrays, read as float32
    (float64 for a float64 result). Arrays get gradients, and a new value does not
    make ``mx.compile`` trace again.

    >>> ax.axpby(mx.array([1.0, 2.0]), mx.array([10.0, 20.0]), 2, 0.5)
    array([7, 14], dtype=float32)
    """

def set_num_threads(n: int) -> None:
    """
    Set the most CPU threads that one op uses. Results do not depend on it.
    """

def get_num_threads() -> int:
    """
    The most CPU threads that one op uses.

    Unless ``set_num_threads`` or ``AXPBY_NUM_THREADS`` has set it, this is the
    number of processors that the process may run on.
    """

def _cpu_isa() -> str: ...
def _gpu() -> str | None: ...
def _load_gpu() -> str: ...
def _emulate_gpu(library: str) -> None: ...
def _limit(name: str) -> int: ...
def _set_limit(name: str, value: int) -> None: ...
