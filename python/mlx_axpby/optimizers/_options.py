"""The keywords that our optimizers add to MLX's."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import mlx.core as mx

from mlx_axpby._arguments import wrong_type

ROUNDINGS = ("stochastic", "nearest")


@dataclass(frozen=True)
class Options:
    """The keywords that every optimizer here takes beside MLX's arguments.

    ``max_norm`` clips the gradients by their global norm within the update. With a ``group``, that
    is the norm of a tree which is sharded over its processes.

    With ``skip_nonfinite``, a step whose gradients have no finite norm changes nothing but the
    optimizer's ``skipped`` and ``grad_norm``.

    ``rounding`` is how half parameters and moments are stored: ``"stochastic"`` or ``"nearest"``.
    The noise is a function of ``seed``, the step, the parameter's path and the element's index.

    ``state_dtype`` is that of the moments. The default is the parameter's, but float32 for float16.
    """

    max_norm: float | None = None
    group: mx.distributed.Group | None = None
    skip_nonfinite: bool = False
    rounding: str = "stochastic"
    state_dtype: mx.Dtype | None = None
    seed: int = 0


TYPES: dict[str, tuple[Any, str]] = {
    "max_norm": (Real | None, "a number or None"),
    "group": (mx.distributed.Group | None, "an mx.distributed.Group or None"),
    "skip_nonfinite": (bool, "a bool"),
    "rounding": (str, "a string"),
    "state_dtype": (mx.Dtype | None, "a dtype or None"),
    "seed": (Integral, "an integer"),
}


def take_options(op: str, keywords: dict[str, Any]) -> Options:
    """Removes ours from `keywords`."""
    given = {f.name: keywords.pop(f.name) for f in fields(Options) if f.name in keywords}
    for name, value in given.items():
        if not isinstance(value, TYPES[name][0]):
            raise wrong_type(op, name, TYPES[name][1], value)
    options = Options(**given)
    if options.max_norm is not None and not options.max_norm >= 0:
        raise ValueError(f"[{op}] max_norm must be at least 0, got {options.max_norm}.")
    if options.rounding not in ROUNDINGS:
        raise ValueError(f"[{op}] rounding must be one of {ROUNDINGS}, got {options.rounding!r}.")
    if options.state_dtype is not None and not mx.issubdtype(options.state_dtype, mx.floating):
        raise TypeError(f"[{op}] state_dtype must be a float type, got {options.state_dtype}.")
    return options
