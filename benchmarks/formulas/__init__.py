"""The fastest way that we know to write each case in NumPy, PyTorch and JAX.

Every module here has a `formulas(library)`, which gives functions by the names of their cases.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from mlx_axpby._families._case import Case

Formula = Callable[..., Any]


def formula(case: Case, library: str) -> Formula | None:
    """`library` is "numpy", "torch" or "jax"."""
    known: dict[str, Formula] = {}
    for module in pkgutil.iter_modules(__path__):
        known |= importlib.import_module(f"{__name__}.{module.name}").formulas(library)
    return known.get(case.name)
