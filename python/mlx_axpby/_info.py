"""What the package is running on."""

from typing import TypedDict

import mlx.core as mx

from mlx_axpby import _blas, _ext
from mlx_axpby._built import MLX_VERSION, VERSION


class Info(TypedDict):
    version: str
    mlx: str
    cpu_isa: str
    threads: int
    blas: str | None
    gpu: str | None


def on_gpu() -> bool:
    return mx.default_device().type == mx.gpu


def info() -> Info:
    """The versions, the CPU instruction set, thread count and BLAS, and the GPU back end.

    ``cpu_isa`` is ``"baseline"``, ``"avx2"``, ``"avx512"`` or ``"neon"``; ``gpu`` is
    ``"metal"``, ``"cuda"`` or None. ``blas`` is None if there is none. For OpenBLAS it names
    the processor whose kernels run, which ``OPENBLAS_CORETYPE`` can change.

    >>> sorted(ax.info())
    ['blas', 'cpu_isa', 'gpu', 'mlx', 'threads', 'version']
    """
    return {
        "version": VERSION,
        "mlx": MLX_VERSION,
        "cpu_isa": _ext._cpu_isa(),
        "threads": _ext.get_num_threads(),
        "blas": None if _blas.load() else _ext._describe_blas(),
        "gpu": _ext._gpu(),
    }
