"""What the package is running on."""

from functools import cache
from typing import Any, TypedDict

import mlx.core as mx

from mlx_axpby import _blas, _ext
from mlx_axpby._built import MLX_VERSION, VERSION

#: Of an op's largest temporary. On the CPU it should stay in the last cache.
CPU_BYTES = 16 << 20
MOST_GPU_BYTES = 512 << 20
BLOCKS_IN_GPU_MEMORY = 128


class Info(TypedDict):
    version: str
    mlx: str
    cpu_isa: str
    threads: int
    blas: str | None
    gpu: str | None
    shortcuts: bool


def on_gpu() -> bool:
    return mx.default_device().type == mx.gpu


def on_metal() -> bool:
    return _ext._gpu() == "metal" and on_gpu()


def block_bytes() -> int:
    """For an op that goes a block at a time on the default device."""
    return _gpu_bytes() if on_gpu() else CPU_BYTES


@cache
def _gpu_bytes() -> int:
    found: Any = mx.device_info(mx.gpu)
    memory: int = found.get("total_memory") or found["memory_size"]  # CUDA, Metal
    return min(memory // BLOCKS_IN_GPU_MEMORY, MOST_GPU_BYTES)


def info() -> Info:
    """The versions, the CPU instruction set, thread count and BLAS, and the GPU back end.

    ``cpu_isa`` is ``"baseline"``, ``"avx2"``, ``"avx512"`` or ``"neon"``; ``gpu`` is
    ``"metal"``, ``"cuda"`` or None. ``blas`` is None if there is none. For OpenBLAS it names
    the processor whose kernels run, which ``OPENBLAS_CORETYPE`` can change. ``shortcuts`` is
    false with a release of MLX that has not been tested, which costs time and memory.

    >>> sorted(ax.info())
    ['blas', 'cpu_isa', 'gpu', 'mlx', 'shortcuts', 'threads', 'version']
    """
    return {
        "version": VERSION,
        "mlx": MLX_VERSION,
        "cpu_isa": _ext._cpu_isa(),
        "threads": _ext.get_num_threads(),
        "blas": None if _blas.load() else _ext._describe_blas(),
        "gpu": _ext._gpu(),
        "shortcuts": bool(_ext._limit("shortcuts")),
    }
