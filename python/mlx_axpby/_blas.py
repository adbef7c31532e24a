"""Finds the BLAS that multiplies matrices on the CPU."""

import sys
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from mlx_axpby import _ext

ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


@cache
def load() -> str:
    """Why it cannot be loaded, or nothing."""
    if sys.platform == "darwin":
        return _ext._load_blas(ACCELERATE)
    # Importing the package would make its symbols global, and they would replace those of SciPy's
    # own copy.
    package = find_spec("scipy_openblas32")
    if package is None or package.origin is None:
        return "scipy-openblas32 is not installed"
    return _ext._load_blas(str(Path(package.origin).parent / "lib/libscipy_openblas.so"))


@cache
def load_or_warn() -> None:
    if problem := load():
        warnings.warn(
            f"[mlx_axpby] Matmuls on the CPU are MLX's, which are many times slower: {problem}. "
            "Run: pip install scipy-openblas32",
            RuntimeWarning,
            stacklevel=2,
        )
