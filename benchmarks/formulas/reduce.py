import importlib
from functools import partial
from typing import Any

from formulas import Formula
from mlx_axpby._families.reduce import CASES

AXES = {"cols": 0, "rows": 1, "whole": (0, 1)}


def _numpy_logsumexp(x: Any, axis: Any) -> Any:
    import numpy as np

    top = x.max(axis, keepdims=True)
    shifted = x - top
    return np.log(np.exp(shifted, out=shifted).sum(axis)) + top.squeeze(axis)


def _by_name(library: str) -> dict[str, Formula]:
    lib = importlib.import_module("jax.numpy" if library == "jax" else library)
    known: dict[str, Formula] = {
        "sum": lib.sum,
        "max": lib.amax,
        "mean_abs": lambda x, axis: lib.mean(lib.abs(x), axis),
        "sum_square": lambda x, axis: lib.sum(lib.square(x), axis),
        "var": lib.var,
    }
    if library == "torch":
        return known | {
            "var": partial(lib.var, correction=0),
            "logsumexp": lib.logsumexp,
        }
    if library == "jax":
        return known | {"logsumexp": importlib.import_module("jax.nn").logsumexp}
    kept = {0: "j", 1: "i", (0, 1): ""}
    return known | {
        "sum_square": lambda x, axis: lib.einsum(f"ij,ij->{kept[axis]}", x, x),
        "logsumexp": _numpy_logsumexp,
    }


def _along(formula: Formula, axis: Any) -> Formula:
    return lambda x: formula(x, axis)


def formulas(library: str) -> dict[str, Formula]:
    known = _by_name(library)
    shaped = [
        (case.name, *case.name.split("/")) for case in CASES if case.timed and "/" in case.name
    ]
    return {
        full: _along(known[name], AXES[kind.rstrip("0123456789M")]) for full, name, kind in shaped
    }
